"""netlib predict: labels for files and folders, as a table or a CSV."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from data.errors import UserError, first_few
from data.table import write_table
from netlib.predict import Predictor, image_files
from netlib.terminal import Terminal, table


def run(options: Namespace) -> int:
    if options.top_k < 1:
        raise UserError("--top-k takes a whole number of 1 or more.")
    predictor, files = Predictor(options.run), image_files(options.images)
    if not files:
        raise UserError(f"No images in {', '.join(options.images)}.")
    aside = Terminal(stream=sys.stderr)
    unreadable = []

    def rows() -> Iterator[list[str]]:
        for done, prediction in enumerate(predictor.stream(files, options.top_k), 1):
            aside.progress("Predicting", done, len(files))
            if prediction.error:
                unreadable.append(prediction.path)
                aside.notice(f"Skipped {prediction.path}: {prediction.error}")
            else:
                cells = ((label, f"{chance:.6f}") for label, chance in prediction.top)
                yield [prediction.path, *(cell for pair in cells for cell in pair)]
        if len(unreadable) == len(files):
            raise UserError("None of the files is a readable image.")

    header = ["path", "label", "confidence"]
    for rank in range(2, min(options.top_k, len(predictor.classes)) + 1):
        header += [f"label_{rank}", f"confidence_{rank}"]
    if options.csv:
        write_table(options.csv, header, rows())
        aside.say(f"Wrote {len(files) - len(unreadable)} predictions to {options.csv}")
    else:
        print("\n".join(table(header, list(rows()))))
    if absent := [path for path in options.images if not Path(path).expanduser().exists()]:
        raise UserError(f"No such file or folder: {first_few(absent)}.")
    return 0
