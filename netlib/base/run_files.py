"""The names in a run folder, for all who write, read or pass over one."""

import shlex
from pathlib import Path

from netlib.base.errors import UserError

IDENTITY, RESULT, MODEL = "run.json", "result.json", "model.safetensors"
CONFIG, SPLIT, PREDICTIONS = "config.yaml", "split.csv", "predictions.csv"
METRICS, REPORT, CHECKPOINTS = "metrics.jsonl", "report.html", "checkpoints"
OUTPUTS = (MODEL, RESULT, METRICS, CONFIG, SPLIT, PREDICTIONS, REPORT, CHECKPOINTS)
AUDIT, SUSPECTS, COPIES = "audit.html", "suspects.csv", "copies.csv"  # of an audit's folder

Point = dict[str, float | None]  # a line of METRICS


def model_file(run: Path) -> Path:
    """Of a run folder, or the lone model file that `run` is."""
    file = run / MODEL if run.is_dir() else run
    if file.is_file():
        return file
    if (run / RESULT).exists():
        raise UserError(
            f"{run} finished, but its {MODEL} is gone. Put it back, or train it again in a new "
            f"folder: netlib-train --config {shlex.quote(str(run / CONFIG))}"
        )
    if (run / IDENTITY).exists():
        raise UserError(f"{run} has not finished. Run its training command again to resume it.")
    raise UserError(f"{run} is neither a finished run folder nor a {MODEL} file.")
