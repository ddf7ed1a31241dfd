"""Gathering the report's content and filling its template."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from data.batches import Source, TrainingBatches
from data.files import write_text
from data.order import Order
from netlib.hardware import autocast
from netlib.history import Point
from netlib.plan import Plan
from netlib.plots import Curve, draw_curves
from netlib.report.pictures import confusion_picture, look_inside, picture, sheet
from netlib.results import Outcome
from netlib.run_folder import REPORT
from netlib.training.assemble import augmentation_of

MISTAKES, GRAD_CAMS, AUGMENTED, CONFUSIONS = 16, 8, 16, 15
MAX_TABLE_CLASSES = 25  # past this the confusion matrix is a picture
MAX_LISTED = 200


def write_report(
    plan: Plan, outcome: Outcome, history: Sequence[Point], device: torch.device
) -> dict[str, Image.Image]:
    """Write the page. Returns its main pictures, for W&B."""
    import jinja2

    dataset, result = plan.dataset, outcome.result
    source = Source(dataset.images.pixels, device, resident=False)
    rows, classes = dataset.rows["test"], dataset.classes
    confidence, predicted = (values.numpy() for values in outcome.logits.softmax(1).max(1))
    labels = dataset.labels[rows]

    def cards(places: np.ndarray, pictures: Sequence[Image.Image]) -> list[dict[str, Any]]:
        return [
            {
                "picture": image,
                "path": dataset.index.path(rows[at]),
                "label": classes[labels[at]],
                "predicted": classes[predicted[at]],
                "confidence": confidence[at],
            }
            for at, image in zip(places, pictures, strict=False)
        ]

    wrong = np.flatnonzero(predicted != labels)
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")][:MISTAKES]
    mistakes = [picture(image) for image in source.read(rows[worst])] if len(worst) else []
    shown = np.unique(np.linspace(0, len(rows) - 1, GRAD_CAMS).astype(int))
    with autocast(device, plan.settings.precision):
        cams, feature_maps = look_inside(plan.model.to(device), source.read(rows[shown]))
    pairs = Counter((classes[labels[at]], classes[predicted[at]]) for at in wrong)

    pictures = {"training_batch": _training_batch(plan, source)}
    pictures |= {
        name: sheet(tiles) for name, tiles in (("mistakes", mistakes), ("grad_cam", cams)) if tiles
    }
    if result["confusion"]:
        pictures["confusion"] = confusion_picture(result["confusion"])

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters |= {"embedded": _embedded, "percent": lambda share: f"{share:.1%}"}
    page = templates.get_template("page.html").render(
        result=result,
        data_name=Path(plan.settings.data).name,
        settings=asdict(plan.settings),
        curves=_curves(history),
        pictures=pictures,
        few_classes=len(classes) <= MAX_TABLE_CLASSES,
        confusions=pairs.most_common(CONFUSIONS),
        mistakes=cards(worst, mistakes),
        cams=cards(shown, cams),
        feature_maps=feature_maps,
        limit=MAX_LISTED,
    )
    write_text(plan.folder / REPORT, page)
    return pictures


def _training_batch(plan: Plan, source: Source) -> Image.Image:
    settings, dataset = plan.settings, plan.dataset
    order = Order(dataset.rows["train"], AUGMENTED, settings.seed)
    augmentation = augmentation_of(settings)
    batches = TrainingBatches(
        source, dataset.labels, order, augmentation, settings.image_size, settings.seed
    )
    return sheet([picture(image) for image in batches.at(0).pieces[0].inputs])


def _curves(history: Sequence[Point]) -> str:
    panels = {
        title: [Curve(split, history, f"{split}/{title.lower()}") for split in ("train", "val")]
        for title in ("Loss", "Accuracy")
    }
    drawn = io.BytesIO()
    draw_curves(panels | {"Learning rate": [Curve("", history, "lr")]}, drawn, "svg")
    return _data_address("svg+xml", drawn)


def _embedded(image: Image.Image) -> str:
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return _data_address("png", encoded)


def _data_address(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
