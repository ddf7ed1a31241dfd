"""netlib predict: labels for files and folders, as a table or a CSV."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from netlib.base.cells import write_table
from netlib.base.errors import UserError, first_few
from netlib.inference.inputs import pictures_in
from netlib.inference.predictor import Predictor
from netlib.runtime.terminal import Terminal, table

IMAGES_FOR_A_GPU = 5000  # fewer would not repay the start of another


def run(options: Namespace) -> int:
    absent = [path for path in options.images if not Path(path).expanduser().exists()]
    lacking = UserError(f"No such file or folder: {first_few(absent)}.")
    files = list(pictures_in([path for path in options.images if path not in absent]))
    predictor = Predictor(options.run, options.model, gpus=1 + len(files) // IMAGES_FOR_A_GPU)
    if not files:
        raise lacking if absent else UserError(f"No images in {', '.join(options.images)}.")
    aside = Terminal(stream=sys.stderr)
    unreadable = []
    # A multi-label answer is a set, so its likeliest class gets columns of its own.
    first = 1 if predictor.multi_label and options.top_k > 1 else 2
    ranks = range(first, min(options.top_k, len(predictor.classes)) + 1)

    def rows() -> Iterator[list[str]]:
        for done, prediction in enumerate(predictor.stream(files, options.top_k), 1):
            aside.progress("Predicting", done, len(files))
            if prediction.error:
                unreadable.append(prediction.path)
                aside.notice(f"Skipped {prediction.path}: {prediction.error}")
            else:
                pairs = [
                    (prediction.label, prediction.confidence),
                    *(prediction.top[rank - 1] for rank in ranks),
                ]
                cells = ((label, f"{chance:.6f}") for label, chance in pairs)
                yield [prediction.path, *(cell for pair in cells for cell in pair)]
        if len(unreadable) == len(files):
            raise UserError(
                "None of the files is a readable image. Pass images, folders or archives."
            )

    header = ["path", "label", "confidence"]
    for rank in ranks:
        header += [f"label_{rank}", f"confidence_{rank}"]
    if options.csv:
        write_table(options.csv, header, rows())
        aside.say(f"Wrote {len(files) - len(unreadable)} predictions to {options.csv}")
    else:
        print("\n".join(table(header, list(rows()))))
    if absent:
        raise lacking
    return 0
