"""netlib evaluate: a model's scores on labelled images, with classes matched by name."""

from argparse import Namespace

import numpy as np
import torch

from data.cache import cached_images
from data.dataset import label_rows, readable_rows
from data.errors import UserError, first_few
from data.observer import Observer
from data.sources import index_of, is_skewed
from data.table import Columns
from netlib.metrics import accuracy_line, class_scores, overall_scores
from netlib.predict import Predictor
from netlib.run_folder import write_json
from netlib.settings import cache_folder, data_folder
from netlib.terminal import Terminal, table

WEAKEST_SHOWN = 20


def run(options: Namespace) -> int:
    predictor, terminal = Predictor(options.run), Terminal()
    observer = Observer(terminal.notice, terminal.progress)
    columns = Columns.from_options(vars(options))
    cache = cache_folder(options.cache_dir)
    index = index_of(options.data, data_folder(options.data_dir), cache, columns, observer)
    present = {entry.split for entry in index.entries}
    if split := next((split for split in ("test", "val") if split in present), None):
        terminal.notice(f"Scoring the data's {split} split only.")
        index = index.only([row for row, entry in enumerate(index.entries) if entry.split == split])
    if not (names := {entry.label for entry in index.entries}) & set(predictor.classes):
        raise UserError(
            f"The data's classes ({first_few(sorted(names))}) are not the model's "
            f"({first_few(predictor.classes)})."
        )

    images = cached_images(index, predictor.shape, cache, torch.get_num_threads(), observer)
    readable, skipped = readable_rows(index, images, observer)
    labels, strangers = label_rows(index, readable, predictor.classes, observer)
    rows, outputs = np.flatnonzero(labels >= 0), []
    if not len(rows):
        raise UserError("No readable image belongs to one of the model's classes.")
    for first in range(0, len(rows), predictor.batch_size):
        outputs.append(predictor.logits(images.pixels[rows[first : first + predictor.batch_size]]))
        terminal.progress("Scoring", first + len(outputs[-1]), len(rows))

    logits, labels = torch.cat(outputs), labels[rows]
    scores = overall_scores(logits, labels) | class_scores(logits, labels, predictor.classes)
    scores |= {"classes": predictor.classes, "reasons": dict([*skipped, *strangers])}
    scores["skipped_files"] = list(scores["reasons"])
    if options.json:
        write_json(options.json, scores)
    weakest = sorted(
        (row for row in scores["per_class"] if row["count"]), key=lambda row: row["f1"]
    )
    cells = [
        (
            row["class"],
            *(f"{row[key]:.1%}" for key in ("precision", "recall", "f1")),
            str(row["count"]),
        )
        for row in weakest[:WEAKEST_SHOWN]
    ]
    terminal.say(*table(("Class, weakest first", "Precision", "Recall", "F1", "Images"), cells))
    terminal.say(f"Accuracy {accuracy_line(scores, is_skewed(labels.tolist()))}")
    return 0
