"""The run folder: who may write to it, what it started as, and whether it has finished."""

import itertools
import json
import os
import secrets
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from data.errors import UserError
from data.files import write_text
from data.walk import RUN_MARKER
from netlib.settings import FIELDS, FREE, Given, Settings, flag

FORMAT_VERSION = 1
MODEL, RESULT, METRICS = "model.safetensors", "result.json", "metrics.jsonl"
CONFIG, SPLIT, PREDICTIONS = "config.yaml", "split.csv", "predictions.csv"
REPORT, CHECKPOINTS = "report.html", "checkpoints"
OUR_FILES = (MODEL, RESULT, METRICS, CONFIG, SPLIT, PREDICTIONS, REPORT, CHECKPOINTS)
LOCK_SECONDS = 5  # a job that was just told to stop may still be saving


@dataclass(frozen=True)
class Identity:
    """What makes a run this run. A resume must match it."""

    settings: dict[str, Any]
    given: list[str]  # the settings that the user chose
    data: dict[str, str]  # a count and fingerprint per split
    weights: str  # fingerprint of the pretrained weights
    wandb_id: str = field(default_factory=lambda: os.getenv("WANDB_RUN_ID") or secrets.token_hex(5))
    format_version: int = FORMAT_VERSION

    def continued(self, settings: Settings, given: Given, folder: Path) -> Settings:
        """This run's settings. What the recipe picked stays, even on other hardware."""
        kept = {name: value for name, value in self.settings.items() if name not in FREE}
        changes = [
            f"{flag(name)} was {value!r}, now {getattr(settings, name)!r}"
            for name, value in kept.items()
            if (name in given or name in self.given) and value != getattr(settings, name)
        ]
        if changes:
            raise _other_run(folder, "settings", changes)
        return replace(settings, **kept)

    def check_inputs(self, now: "Identity", folder: Path) -> None:
        changes = [
            f"{split} was {before}, now {now.data[split]}"
            for split, before in self.data.items()
            if before != now.data[split]
        ]
        if changes:
            raise _other_run(folder, "data", changes)
        if self.weights != now.weights:
            raise _other_run(folder, "weights", ["the pretrained weight file changed"])


def _other_run(folder: Path, what: str, changes: list[str]) -> UserError:
    return UserError(
        f"{folder} holds a run with other {what}: {'; '.join(changes)}. Choose another --out."
    )


def new_folder(settings: Settings) -> Path:
    data = Path(settings.data).name.partition(".")[0]
    stem = f"{Path(settings.model).name}-{data}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            if not folder.exists():
                raise
    return folder


def claim(folder: Path) -> FileLock:
    """The sole right to write to `folder`, which ends with the process at the latest."""
    if folder.is_file():
        raise UserError(f"--out takes a folder, and {folder} is a file.")
    if not (folder / RUN_MARKER).exists():
        if found := [name for name in OUR_FILES if (folder / name).exists()]:
            raise UserError(
                f"{folder} holds {found[0]} but is no netlib run. Choose another --out."
            )
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise UserError(
            f"Another job is running in {folder}. Wait, or choose another --out."
        ) from None
    return lock


def read_identity(folder: Path) -> Identity | None:
    path = folder / RUN_MARKER
    return Identity(**read_versioned(path)) if path.exists() else None


def write_identity(folder: Path, identity: Identity) -> None:
    write_json(folder / RUN_MARKER, asdict(identity))


def write_config(folder: Path, settings: Settings) -> None:
    # Without `out`, so that --config on this file starts a new run.
    values = {name: getattr(settings, name) for name in FIELDS if name != "out"}
    write_text(folder / CONFIG, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def write_json(path: Path, values: dict[str, Any]) -> None:
    write_text(path, json.dumps(values, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_versioned(path: Path) -> dict[str, Any]:
    try:
        values = dict(json.loads(path.read_bytes()))
        newer = values["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or is not a file that netlib wrote.") from None
    if newer:
        raise UserError(f"{path} was written by a newer netlib. Upgrade to open it.")
    return values


def read_result(folder: Path) -> dict[str, Any]:
    if not (folder / RESULT).is_file():
        raise UserError(f"{folder} is not a finished run: it has no {RESULT}.")
    return read_versioned(folder / RESULT)
