"""What a run tells the terminal when it starts and finishes."""

from dataclasses import asdict
from typing import Any

import numpy as np

from netlib.base.errors import counted, first_few
from netlib.base.run_files import REPORT
from netlib.config.recipes import augmentation_of
from netlib.runs.opening import Run
from netlib.runtime.job import Job
from netlib.training.loop import kept_name

NAMED_CLASSES = 8


def opening(run: Run, job: Job) -> list[str]:
    settings, dataset = run.setup.settings, run.setup.dataset
    counts = ", ".join(f"{len(rows):,} {split}" for split, rows in dataset.rows.items())
    shape, task = dataset.images.shape, run.setup.task
    colour = {1: "grey", 3: "colour"}.get(shape.channels, f"in {shape.channels} bands")
    colour += f", values from {shape.black:,g} to {shape.white:,g}" * (shape.white > 0)
    sizes = task.count(dataset.labels[np.concatenate([*dataset.rows.values()])])
    classes = [f"{name} ({size:,})" for name, size in zip(task.classes, sizes, strict=True)]
    start = run.setup.start.description
    start += ", backbone frozen" * settings.freeze
    if not {"model", "weights"} & {*run.identity.given}:
        start += "; --model picks another"
    choices = run.identity.choices
    changes = [name for name, amount in asdict(augmentation_of(settings)).items() if amount]
    balance = f", classes balanced by {settings.balance}" * (settings.balance != "none")
    colour += f", kept as JPEGs of {settings.stored_size} px" * bool(settings.stored_size)
    extras = balance + f", at {settings.train_size} px" * bool(settings.train_size)
    extras += f", drop path {settings.drop_path:g}" * bool(settings.drop_path)
    lines = [
        f"Device  {job.describe()}, {settings.precision}",
        f"Data    {settings.data}: {counts}; {len(dataset.classes)} classes; "
        f"{settings.image_size} px {colour}",
        *([f"Read as {dataset.index.layout}"] if dataset.index.layout else []),
        f"Classes {first_few(classes, NAMED_CLASSES)}{'; multi-label' * dataset.index.multi_label}",
        f"Model   {settings.model} ({run.model.parameter_count:,} parameters), {start}",
        *(f"{key.title():8}{choices[key]}" for key in ("found", "chosen") if key in choices),
        f"Recipe  {settings.recipe}: {counted(settings.epochs, 'epoch')}, "
        f"batch {settings.batch_size}, {settings.optimizer} at {settings.lr:g}, "
        f"{settings.schedule}{extras}; augmentation: {', '.join(changes) or 'none'}",
    ]
    return lines[:-1] if settings.overfit else lines  # overfitting sets the recipe aside


def closing(run: Run, result: dict[str, Any]) -> list[str]:
    report = f" (see {REPORT})" if (run.folder / REPORT).exists() else ""
    step = result["diverged_at_step"]
    diverged = f"; the run diverged at step {step}" if step else ""
    kept = kept_name(run.setup.settings, result["best_epoch"])
    views = f" from {result['views']} flipped views" * (result["views"] > 1)
    task = run.setup.task
    return [
        f"Best weights  {kept}, val {result[f'val_{task.measure}']:.2%}{views}{diverged}",
        f"Test {task.title:9}{task.headline(result, 'test_')}",
        f"Run folder    {run.folder}{report}",
    ]
