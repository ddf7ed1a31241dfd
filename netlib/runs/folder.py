"""The run folder: who may write to it, what it started as, and whether it has finished."""

import itertools
import json
import os
import re
import secrets
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from netlib.base.errors import UserError, damaged, refuse_newer
from netlib.base.files import check_writable, make_folder, sync, write_json
from netlib.base.run_files import IDENTITY, OUTPUTS, RESULT
from netlib.config.options import Options
from netlib.config.settings import FIELDS, FORMAT_VERSION, FREE, Settings, flag
from netlib.config.stored import upgraded
from netlib.config.values import converted
from netlib.data.copies.families import Copies
from netlib.data.split import SPLITS

LOCK_SECONDS = 5  # a job that was just told to stop may still be saving
NUMBER = int | float
# Of result.json, what is read back.
RESULT_KINDS: dict[str, Any] = {
    **dict.fromkeys(("model", "test_fingerprint"), str),
    **dict.fromkeys(("parameters", "epochs", "best_epoch", "test_count", "test_correct"), int),
    **dict.fromkeys(("test_accuracy", "val_accuracy"), NUMBER),
    **dict.fromkeys(("seconds", "peak_memory_gb"), NUMBER),
    "test_interval": list,
}
MULTI_LABEL_KINDS: dict[str, Any] = {
    **dict.fromkeys(("test_map", "test_f1", "val_map"), NUMBER),
    "map_interval": list,
}
# What format 1 did not state.
RESULT_DEFAULTS: dict[str, Any] = {
    "task": "single-label",
    "diverged_at_step": None,
    "views": 1,
    "strategy": {},
}


@dataclass(frozen=True)
class Identity:
    """What makes a run this run. A resume must match it."""

    settings: dict[str, Any]
    given: list[str]  # the settings that the user chose
    data: dict[str, str]  # a count and fingerprint per split
    weights: str  # fingerprint of the start: pretrained weights, or the user's network
    choices: dict[str, Any] = field(default_factory=dict)  # what was measured and chosen
    copies: Copies = field(default_factory=Copies)
    wandb_id: str = field(default_factory=lambda: os.getenv("WANDB_RUN_ID") or secrets.token_hex(5))
    format_version: int = FORMAT_VERSION

    @property
    def found_lr(self) -> bool:
        """Whether the run was started with --lr auto."""
        return "range_test" in self.choices

    def continued(self, settings: Settings, options: Options, folder: Path) -> Settings:
        """This run's settings. What the recipe picked stays, even on other hardware."""
        kept = {name: value for name, value in self.settings.items() if name not in FREE}
        asked = {*options.given, *self.given}
        before, now = dict(kept), asdict(settings)
        for values, found in ((before, self.found_lr), (now, options.find_lr)):
            if found:
                asked.add("lr")
                values["lr"] = "auto"
        changes = [
            f"{flag(name)} was {value!r}, now {now[name]!r}"
            for name, value in before.items()
            if name in asked and value != now[name]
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
            what = "weight file" if self.settings["pretrained"] else "network"
            raise _other_run(folder, "weights", [f"the {what} that it started from has changed"])


def _other_run(folder: Path, what: str, changes: list[str]) -> UserError:
    return UserError(
        f"{folder} holds a run with other {what}: {'; '.join(changes)}. Choose another --out."
    )


def new_folder(settings: Settings) -> Path:
    data = Path(settings.data).name.partition(".")[0]
    model = re.findall(r"\w[\w.-]*", settings.model)[-1]  # without its module or publisher
    stem = f"{model}-{data}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            if not folder.exists():
                raise
    sync(folder.parent)
    return folder


def check_usable(folder: Path) -> None:
    check_writable(folder)
    if not (folder / IDENTITY).exists():
        if found := [name for name in OUTPUTS if (folder / name).exists()]:
            raise UserError(
                f"{folder} holds {found[0]} but is no netlib run. Choose another --out."
            )


def claim(folder: Path) -> FileLock:
    """The sole right to write to `folder`, which ends with the process at the latest."""
    check_usable(folder)
    make_folder(folder)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise UserError(
            f"Another job is running in {folder}. Wait, or choose another --out."
        ) from None
    return lock


def read_identity(folder: Path) -> Identity | None:
    path = folder / IDENTITY
    if not path.exists():
        return None
    values = _read_versioned(path)
    try:
        stored = upgraded(values["settings"], values["format_version"])
        settings = {name: converted(name, str(stored[name])) for name in FIELDS}
        Settings(**settings)
        lists = values.get("copies", {}).items()
        copies = Copies(**{name: [[*map(int, rows)] for rows in sets] for name, sets in lists})
        identity = replace(Identity(**values), settings=settings, copies=copies)
        texts = [*identity.given, *(identity.data[split] for split in SPLITS)]
        texts += [identity.choices.get(key, "") for key in ("found", "chosen")]
        whole = all(
            isinstance(text, str) for text in (*texts, identity.weights, values["wandb_id"])
        )
    except (AttributeError, KeyError, TypeError, ValueError, UserError):
        whole = False
    if not whole or len(identity.data) != len(SPLITS):
        raise damaged(path)
    return identity


def write_identity(folder: Path, identity: Identity) -> None:
    write_json(folder / IDENTITY, asdict(identity))


def read_result(folder: Path) -> dict[str, Any]:
    path = folder / RESULT
    if not path.is_file():
        raise UserError(f"{folder} is not a finished run: it has no {RESULT}.")
    result = _read_versioned(path)
    if result.get("task", "single-label") not in ("single-label", "multi-label"):
        raise damaged(path)
    kinds: dict[str, Any] = RESULT_KINDS | (
        MULTI_LABEL_KINDS
        if result.get("task") == "multi-label"
        else {"test_balanced_accuracy": NUMBER}
    )
    if not all(isinstance(result.get(key), kind) for key, kind in kinds.items()):
        raise damaged(path)
    if [isinstance(end, NUMBER) for end in result.get("map_interval", result["test_interval"])] != [
        True,
        True,
    ]:
        raise damaged(path)
    return RESULT_DEFAULTS | result


def _read_versioned(path: Path) -> dict[str, Any]:
    try:
        values = dict(json.loads(path.read_bytes()))
        refuse_newer(path, values["format_version"], FORMAT_VERSION)
    except (ValueError, KeyError, TypeError):
        raise damaged(path) from None
    return values
