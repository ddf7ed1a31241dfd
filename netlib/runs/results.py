"""The end of a run: the model file, the one look at the test set, and result.json."""

import contextlib
import platform
import shutil
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from torch import Tensor

from netlib.base.cells import write_table
from netlib.base.files import sync, write_json
from netlib.base.run_files import CHECKPOINTS, METRICS, MODEL, PREDICTIONS, RESULT
from netlib.config.settings import FORMAT_VERSION
from netlib.data.dataset import groups_among
from netlib.data.feed import Feed
from netlib.inference.scorer import Scorer
from netlib.models.saved import save_model
from netlib.runs.opening import Run
from netlib.runtime.job import Job
from netlib.training.learner import Learner
from netlib.training.loop import Trainer
from netlib.training.views import try_views

LIBRARIES = ("netlib", "torch", "torchvision", "accelerate", "timm", "pillow", "wandb")


@dataclass(frozen=True)
class Outcome:
    logits: Tensor  # of the test split, calibrated
    result: dict[str, Any]


def score_best(run: Run, trainer: Trainer, learner: Learner, feed: Feed, job: Job) -> Outcome:
    """Put the best weights into the model and score them on the test split."""
    setup, model, progress = run.setup, run.model, trainer.progress
    dataset, task, settings, rows = (
        setup.dataset,
        setup.task,
        setup.settings,
        setup.dataset.rows["test"],
    )
    network, val_accuracy = learner.network, progress.best_accuracy
    network.load_state_dict(trainer.best)
    model.spec = replace(model.spec, temperature=progress.temperature)
    if network is not model and settings.freeze and settings.views == 1:  # the feed holds features
        scorer = Scorer(network, job, settings.precision, settings.image_size, progress.temperature)
    else:
        if network is not model:
            feed = Feed(dataset.images.pixels, job.device, resident=False, size=settings.image_size)
        if settings.views > 1 and val_accuracy < 1:
            val_accuracy = try_views(setup, model, feed, job) or val_accuracy
        scorer = Scorer.of(model, job, settings.precision)
    val = dataset.rows["val"]
    validated = task.pick_thresholds(lambda: scorer.logits(feed, val), dataset.labels[val])
    model.spec = replace(model.spec, thresholds=task.thresholds)
    if settings.stored_size:  # the test sees what `predict` would see
        feed = Feed(dataset.images.exact, job.device, size=settings.image_size)
        scorer = Scorer.of(model, job, settings.precision)
    logits, labels = scorer.logits(feed, rows, "Testing"), dataset.labels[rows]
    groups = groups_among(dataset.images, dataset.copies, rows)
    result = {
        "format_version": FORMAT_VERSION,
        "task": task.name,
        **{f"test_{key}": value for key, value in task.scores(logits, labels, groups).items()},
        "val_accuracy": val_accuracy,
        **{f"val_{key}": validated[key] for key in task.logged if key in validated},
        "model": settings.model,
        "data": settings.data,
        "parameters": model.parameter_count,
        "epochs": progress.epochs,
        "best_epoch": progress.best_epoch,
        "diverged_at_step": progress.diverged_at or None,
        "skewed": task.skewed,
        "temperature": model.spec.temperature,
        "views": model.spec.views,
        "strategy": run.identity.choices,
        "world_size": job.world_size,
        "threads": job.threads,
        "precision": settings.precision,
        "device": job.describe(),
        "layout": dataset.index.layout,
        "counts": {split: len(members) for split, members in dataset.rows.items()},
        "test_fingerprint": dataset.roll_call("test"),
        "classes": dataset.classes,
        "skipped_files": [path for path, _ in dataset.skipped],
        "duplicates": [path for path, _ in dataset.duplicates],
        "near_copies": [[*map(dataset.index.path, rows)] for rows in dataset.copies.families],
        "reasons": dict([*dataset.skipped, *dataset.duplicates]),
        **task.class_scores(logits, labels, groups),
        "versions": _versions(),
    }
    return Outcome(logits, result)


def write_model_and_predictions(run: Run, outcome: Outcome) -> None:
    dataset = run.setup.dataset
    marks = run.setup.start.marks(dataset.images, dataset.rows["train"])
    save_model(run.model, run.folder / MODEL, marks)
    index, rows = dataset.index, dataset.rows["test"].tolist()
    answers = zip(rows, *run.setup.task.answers(outcome.logits), strict=True)
    write_table(
        run.folder / PREDICTIONS,
        ("path", "label", "predicted", "confidence"),
        (
            (index.path(r), index.entries[r].label, label, f"{sure:.6f}")
            for r, label, sure in answers
        ),
    )


def mark_finished(folder: Path, trainer: Trainer, outcome: Outcome) -> None:
    trainer.measure()
    cost = {"seconds": trainer.progress.seconds, "peak_memory_gb": trainer.progress.peak_memory_gb}
    sync(folder / METRICS)
    write_json(folder / RESULT, outcome.result | {k: round(v, 2) for k, v in cost.items()})
    drop_checkpoints(folder)


def drop_checkpoints(folder: Path) -> None:
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
