"""A trained model's scores on labelled images, with classes matched by name."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from netlib.base.errors import UserError, first_few
from netlib.base.observer import Observer
from netlib.data.cache import cached_images
from netlib.data.copies.families import Copies, find_copies
from netlib.data.dataset import groups_among, label_rows, readable_rows
from netlib.data.feed import Feed
from netlib.data.index import Index
from netlib.inference.trained import scorer_for, shape_of, task_of
from netlib.models.classifier import Classifier
from netlib.tasks.multi_label import MultiLabel
from netlib.tasks.task import Task


def evaluate(
    model: Classifier, index: Index, cache_dir: Path, observer: Observer, near_copies: bool
) -> tuple[Task, dict[str, Any]]:
    classes = list(model.spec.classes)
    if split := next((split for split in ("test", "val") if split in index.splits), None):
        observer.notice(f"Scoring the data's {split} split only.")
        index = index.only_split(split)
    if not index.entries:
        raise UserError(
            f"Every {split} file is missing: {first_few([e.name for e in index.missing])}."
        )
    if model.spec.task == MultiLabel.name:
        index = replace(index, multi_label=True)  # even if these images have one label each
    elif index.multi_label:
        raise UserError("The data is multi-label, and the model names one class for each image.")
    if not (names := index.classes_in(index.columns.labels.texts)) & set(classes):
        raise UserError(
            f"The data's classes ({first_few(sorted(names))}) are not the model's "
            f"({first_few(classes)})."
        )
    if index.multi_label and (absent := [name for name in classes if name not in names]):
        observer.notice(
            f"No image has {first_few(absent)}, so each that is given it counts as wrong."
        )

    images = cached_images(
        index, shape_of(model.spec), cache_dir, torch.get_num_threads(), observer
    )
    readable, skipped = readable_rows(images, observer)
    labels, rows, strangers = label_rows(index, readable, classes, observer)
    if not len(rows):
        raise UserError("No readable image belongs to one of the model's classes.")
    scorer, task = scorer_for(model, observer), task_of(model.spec, labels[rows])
    logits = scorer.logits(Feed(images.pixels, scorer.device, resident=False), rows, "Scoring")
    reasons = dict([*skipped, *strangers])
    copies = find_copies(images, observer) if near_copies else Copies()
    scored = logits, labels[rows], groups_among(images, copies, rows)
    scores = task.scores(*scored) | task.class_scores(*scored)
    return task, scores | {"classes": classes, "reasons": reasons, "skipped_files": list(reasons)}
