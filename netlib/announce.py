"""What a run tells the terminal when it starts, stops and finishes."""

import shlex
from dataclasses import asdict
from typing import Any

from data.errors import counted
from netlib.job import Job
from netlib.metrics import accuracy_line
from netlib.plan import Plan
from netlib.run_folder import REPORT
from netlib.training.assemble import augmentation_of


def opening(plan: Plan, job: Job) -> list[str]:
    settings, dataset = plan.settings, plan.dataset
    counts = ", ".join(f"{len(rows):,} {split}" for split, rows in dataset.rows.items())
    colour = "grey" if dataset.images.shape.channels == 1 else "colour"
    start = "pretrained" if settings.pretrained else "from scratch"
    start += ", backbone frozen" * settings.freeze
    if "model" not in plan.identity.given:
        start += "; picked for this data and device, --model overrides it"
    changes = [name for name, amount in asdict(augmentation_of(settings)).items() if amount]
    balance = f", classes balanced by {settings.balance}" * (settings.balance != "none")
    lines = [
        f"Device  {job.describe()}, {settings.precision}",
        f"Data    {settings.data}: {counts}; {len(dataset.classes)} classes; "
        f"{settings.image_size} px {colour}",
        f"Model   {settings.model} ({plan.model.parameter_count:,} parameters), {start}",
        f"Recipe  {settings.recipe}: {counted(settings.epochs, 'epoch')}, "
        f"batch {settings.batch_size}, {settings.optimizer} at {settings.lr:g}, "
        f"{settings.schedule}{balance}; augmentation: {', '.join(changes) or 'none'}",
    ]
    return lines[:-1] if settings.overfit else lines  # overfitting sets the recipe aside


def how_to_go_on(plan: Plan | None) -> str:
    out = f" with --out {shlex.quote(str(plan.folder))}" if plan and not plan.settings.out else "."
    return f"To go on, run the same command again{out}"


def closing(plan: Plan, result: dict[str, Any]) -> list[str]:
    report = f" (see {REPORT})" if (plan.folder / REPORT).exists() else ""
    return [
        f"Best weights  epoch {result['best_epoch']}, val {result['val_accuracy']:.2%}",
        f"Test accuracy {accuracy_line(result, result['skewed'], prefix='test_')}",
        f"Run folder    {plan.folder}{report}",
    ]
