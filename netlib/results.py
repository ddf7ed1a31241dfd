"""The end of a run: the model file, the one look at the test set, and result.json."""

import contextlib
import platform
import shutil
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

from torch import Tensor

from data.batches import Source
from data.errors import UserError
from data.files import atomic
from data.table import write_table
from netlib import run_folder
from netlib.hardware import DTYPES
from netlib.job import Job
from netlib.metrics import class_scores, overall_scores
from netlib.models.saved import save_model
from netlib.outputs import outputs_for
from netlib.plan import Plan
from netlib.training.learner import Learner
from netlib.training.loop import Trainer

LIBRARIES = ("netlib", "torch", "torchvision", "accelerate", "timm", "pillow", "wandb")


@dataclass(frozen=True)
class Outcome:
    logits: Tensor  # of the test split, calibrated
    result: dict[str, Any]


def score_best(plan: Plan, trainer: Trainer, learner: Learner, source: Source, job: Job) -> Outcome:
    """Put the best weights into the model and score them on the test split."""
    dataset, model, settings = plan.dataset, plan.model, plan.settings
    progress, rows = trainer.progress, dataset.rows["test"]
    network = learner.network
    network.load_state_dict(trainer.best)
    model.spec = replace(model.spec, temperature=progress.temperature)
    if network is model:
        network = model.for_inference(DTYPES[settings.precision], job.device)
    logits = outputs_for(network, source, rows, settings, job) / progress.temperature
    if not logits.isfinite().all():
        raise UserError("The model's outputs overflow on a test image. Try --precision fp32.")
    labels = dataset.labels[rows]
    result = {
        "format_version": run_folder.FORMAT_VERSION,
        **{f"test_{key}": value for key, value in overall_scores(logits, labels).items()},
        "val_accuracy": progress.best_accuracy,
        "model": settings.model,
        "data": settings.data,
        "parameters": model.parameter_count,
        "epochs": progress.epochs,
        "best_epoch": progress.best_epoch,
        "skewed": plan.skewed,
        "temperature": progress.temperature,
        "world_size": job.world_size,
        "threads": job.threads,
        "precision": settings.precision,
        "device": job.describe(),
        "counts": {split: len(members) for split, members in dataset.rows.items()},
        "test_fingerprint": dataset.roll_call("test"),
        "classes": dataset.classes,
        "skipped_files": [path for path, _ in dataset.skipped],
        "duplicates": [path for path, _ in dataset.duplicates],
        "reasons": dict([*dataset.skipped, *dataset.duplicates]),
        **class_scores(logits, labels, dataset.classes),
        "versions": _versions(),
    }
    return Outcome(logits, result)


def write_model_and_predictions(plan: Plan, outcome: Outcome) -> None:
    with atomic(plan.folder / run_folder.MODEL) as scratch:
        save_model(plan.model, scratch)
    index, classes = plan.dataset.index, plan.dataset.classes
    confidence, predicted = outcome.logits.softmax(1).max(1)
    answers = zip(
        plan.dataset.rows["test"].tolist(), predicted.tolist(), confidence.tolist(), strict=True
    )
    write_table(
        plan.folder / run_folder.PREDICTIONS,
        ("path", "label", "predicted", "confidence"),
        (
            (index.path(r), index.entries[r].label, classes[at], f"{sure:.6f}")
            for r, at, sure in answers
        ),
    )


def mark_finished(plan: Plan, trainer: Trainer, outcome: Outcome) -> None:
    trainer.measure()
    cost = {"seconds": trainer.progress.seconds, "peak_memory_gb": trainer.progress.peak_memory_gb}
    outcome.result.update({key: round(value, 2) for key, value in cost.items()})
    run_folder.write_json(plan.folder / run_folder.RESULT, outcome.result)
    drop_checkpoints(plan)


def drop_checkpoints(plan: Plan) -> None:
    shutil.rmtree(plan.folder / run_folder.CHECKPOINTS, ignore_errors=True)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
