"""Checkpoint files: whole or absent, checked on reading, never pickled, and cheap enough."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from netlib.base.files import make_folder
from netlib.config.settings import Settings
from netlib.models.classifier import Head
from netlib.models.tensor_file import DAMAGE, read_tensors, write_tensors

FORMAT_VERSION = 2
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
        make_folder(self._folder)
        path = self._folder / f"step-{step:09}.safetensors"
        tensors: dict[str, Tensor] = {}
        outline = json.dumps(_without_tensors(state, "", tensors)).encode()
        tensors["outline"] = torch.frombuffer(bytearray(outline), dtype=torch.uint8)
        write_tensors(path, tensors, {"format_version": str(FORMAT_VERSION)})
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
        except DAMAGE:
            notice(f"Skipped the damaged checkpoint {path}.")
    return None


def _saved(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), reverse=True)


def _read(path: Path) -> dict[str, Any]:
    tensors, metadata = read_tensors(path, FORMAT_VERSION)

    def filled_in(part: dict[str, Any]) -> Any:
        return tensors[part[TENSOR]].clone() if TENSOR in part else part  # the file may be removed

    state = json.loads(tensors["outline"].numpy().tobytes(), object_hook=filled_in)
    return dict(state, format_version=int(metadata["format_version"]))


def migrated(state: dict[str, Any], network: nn.Module, settings: Settings) -> dict[str, Any]:
    """Format 1 knew a parameter by its place among the optimizer's groups, not by its name."""
    if state["format_version"] > 1:
        return state
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            in_head = isinstance(network.get_submodule(name.rpartition(".")[0]), Head)
            scale = 1.0 if in_head else settings.backbone_lr_scale
            groups[scale, settings.weight_decay if parameter.ndim > 1 else 0.0].append(name)
    names = [name for group in groups.values() for name in group]
    return state | {
        "optimizer": {names[int(at)]: v for at, v in state["optimizer"].items()},
        "progress": state["progress"] | {"peak_score": state["progress"]["best_score"]},
    }


def _without_tensors(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """`value` with each tensor moved into `tensors` and a reference left in its place."""
    if isinstance(value, Tensor):
        tensors[name] = value
        return {TENSOR: name}
    if isinstance(value, dict):
        prefix = f"{name}/" if name else ""
        return {key: _without_tensors(v, f"{prefix}{key}", tensors) for key, v in value.items()}
    return value
