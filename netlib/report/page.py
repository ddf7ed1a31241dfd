"""Gathering the report's content and filling its template."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from netlib.base.run_files import Point
from netlib.config.recipes import augmentation_of
from netlib.config.settings import Settings
from netlib.data.batches import TrainingBatches, examples
from netlib.data.dataset import Dataset
from netlib.data.feed import Feed
from netlib.data.order import Order
from netlib.models.classifier import Classifier
from netlib.report.pictures import confusion_picture, look_inside, picture, sheet
from netlib.report.plots import Curve, draw_curves, draw_range_test
from netlib.report.templates import data_address, showing, write_page
from netlib.runtime.hardware import autocast
from netlib.tasks.task import Task

MISTAKES, GRAD_CAMS, AUGMENTED, CONFUSIONS = 16, 8, 16, 15
MAX_TABLE_CLASSES = 25  # past this the confusion matrix is a picture
MAX_LISTED = 200


def write_report(
    path: Path,
    settings: Settings,
    dataset: Dataset,
    task: Task,
    model: Classifier,
    logits: Tensor,
    result: dict[str, Any],
    history: Sequence[Point],
    device: torch.device,
) -> dict[str, Image.Image]:
    """`logits` are of the test split. Returns the page's main pictures, for W&B."""
    feed = Feed(dataset.images.pixels, device, resident=False, size=settings.image_size)
    rows, classes = dataset.rows["test"], dataset.classes
    predicted, confidence = task.answers(logits)
    labels = [dataset.index.entries[row].label for row in rows.tolist()]

    def cards(places: np.ndarray, pictures: Sequence[Image.Image]) -> list[dict[str, Any]]:
        return [
            {
                "picture": image,
                "path": dataset.index.path(rows[at]),
                "label": labels[at],
                "predicted": predicted[at],
                "confidence": confidence[at],
            }
            for at, image in zip(places, pictures, strict=False)
        ]

    wrong = np.flatnonzero(~task.hits(logits, dataset.labels[rows]))
    worst = wrong[np.argsort(-np.array(confidence)[wrong], kind="stable")][:MISTAKES]
    mistakes = [picture(image) for image in feed.read(rows[worst])] if len(worst) else []
    shown = np.unique(np.linspace(0, len(rows) - 1, GRAD_CAMS).astype(int))
    with autocast(device, settings.precision):
        cams, feature_maps = look_inside(model.to(device), feed.read(rows[shown]))
    pairs = Counter((labels[at], predicted[at]) for at in wrong)

    pictures = {"training_batch": _training_batch(settings, dataset, feed)}
    pictures |= {
        name: sheet(tiles) for name, tiles in (("mistakes", mistakes), ("grad_cam", cams)) if tiles
    }
    if result["confusion"]:
        pictures["confusion"] = confusion_picture(result["confusion"])

    write_page(
        path,
        "page.html",
        f"{settings.model} on {Path(settings.data).name}",
        result=result,
        settings=asdict(settings),
        curves=_curves(history, task),
        range_test=_range_test(result["strategy"].get("range_test")),
        pictures=pictures,
        few_classes=result["confusion"] and len(classes) <= MAX_TABLE_CLASSES,
        confusions=pairs.most_common(CONFUSIONS),
        mistakes=cards(worst, mistakes),
        cams=cards(shown, cams),
        feature_maps=feature_maps,
        copies=dataset.copies,
        shown=showing(dataset),
        limit=MAX_LISTED,
    )
    return pictures


def _training_batch(settings: Settings, dataset: Dataset, feed: Feed) -> Image.Image:
    order = Order(dataset.rows["train"], AUGMENTED, settings.seed)
    augmentation = augmentation_of(settings)
    batches = TrainingBatches(
        feed, dataset.labels, order, augmentation, settings.image_size, settings.seed
    )
    shown = examples(batches.at(0).pieces[0], settings.image_size)
    return sheet([picture(image) for image in shown.inputs])


def _curves(history: Sequence[Point], task: Task) -> str:
    panels = {
        title: [Curve(split, history, f"{split}/{title.lower()}") for split in ("train", "val")]
        for title in ("Loss", "Accuracy")
    }
    if task.measure != "accuracy":
        panels[f"Validation {task.title}"] = [Curve("", history, f"val/{task.measure}")]
        del panels["Accuracy"]
    drawn = io.BytesIO()
    draw_curves(panels | {"Learning rate": [Curve("", history, "lr")]}, drawn, "svg")
    return data_address("svg+xml", drawn)


def _range_test(test: dict[str, Any] | None) -> str:
    if test is None:
        return ""
    draw_range_test(drawn := io.BytesIO(), **test)
    return data_address("svg+xml", drawn)
