"""Checkpoint files: whole or absent, checked on reading, never pickled, and cheap enough."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from torch import Tensor

from data.errors import UserError
from data.files import atomic
from netlib.models.saved import write_tensors

FORMAT_VERSION = 1
KEPT = 2  # the newest, and one to fall back on
TIME_SHARE = 0.03  # of training time that checkpoints at epoch ends may take
ASSUMED_BYTES_PER_SECOND = 400e6  # until a save has been timed
TENSOR = "$tensor"


class Checkpoints:
    def __init__(self, folder: Path, minutes: float, state_bytes: int) -> None:
        self._folder, self._interval = folder, 60 * minutes
        self._cost = 0.01 + state_bytes / ASSUMED_BYTES_PER_SECOND
        self._saved_at = time.monotonic()

    def due(self, epoch_ended: bool) -> bool:
        waited = time.monotonic() - self._saved_at
        return waited >= self._interval or (epoch_ended and waited * TIME_SHARE >= self._cost)

    def save(self, step: int, state: dict[str, Any]) -> None:
        began = time.monotonic()
        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"step-{step:09}.safetensors"
        tensors: dict[str, Tensor] = {}
        outline = json.dumps(_without_tensors(state, "", tensors)).encode()
        tensors["outline"] = torch.frombuffer(bytearray(outline), dtype=torch.uint8)
        with atomic(path) as scratch:
            metadata = {"format_version": str(FORMAT_VERSION), "checksum": _checksum(tensors)}
            write_tensors(scratch, tensors, metadata)
        kept = [other for other in _saved(self._folder) if other <= path][:KEPT]
        for other in (*_saved(self._folder), *self._folder.glob(".*")):
            if other not in kept:
                other.unlink()
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began


def newest_whole(folder: Path, notice: Callable[[str], None]) -> dict[str, Any] | None:
    for path in _saved(folder):
        try:
            return _read(path)
        except (SafetensorError, ValueError, KeyError, TypeError):
            notice(f"Skipped the damaged checkpoint {path}.")
    return None


def _saved(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), reverse=True)


def _read(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer netlib. Upgrade to resume it.")
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if _checksum(tensors) != metadata["checksum"]:
        raise ValueError("checksum")
    outline = tensors["outline"].numpy().tobytes()
    return dict(json.loads(outline, object_hook=lambda d: tensors[d[TENSOR]] if TENSOR in d else d))


def _without_tensors(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """`value` with each tensor moved into `tensors` and a reference left in its place."""
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().contiguous()
        return {TENSOR: name}
    if isinstance(value, dict):
        prefix = f"{name}/" if name else ""
        return {key: _without_tensors(v, f"{prefix}{key}", tensors) for key, v in value.items()}
    return value


def _checksum(tensors: dict[str, Tensor]) -> str:
    running = xxhash.xxh3_128()
    for name in sorted(tensors):
        running.update(name.encode())
        running.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return running.hexdigest()
