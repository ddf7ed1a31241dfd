"""safetensors files that are written whole and carry a checksum."""

from collections.abc import Mapping
from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from netlib.base.errors import refuse_newer
from netlib.base.files import atomic

DAMAGE = (SafetensorError, KeyError, ValueError, TypeError)  # what reading a damaged file raises


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone() if storage in storages else tensor  # as tied weights are
        storages.add(storage)
    with atomic(path) as scratch:
        try:
            save_file(separate, scratch, metadata | {"checksum": _checksum(separate, metadata)})
        except SafetensorError as error:
            raise OSError(0, str(error).rpartition("error: ")[2]) from None


def read_tensors(path: Path, newest_version: int) -> tuple[dict[str, Tensor], dict[str, str]]:
    with path.open("rb"), safe_open(path, "pt") as file:  # the first names a refusal rightly
        metadata = file.metadata() or {}
        version = int(metadata["format_version"])
        refuse_newer(path, version, newest_version)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    stored = metadata.pop("checksum", None)
    # In format 1, a checkpoint's sum left out the metadata, and a model had none.
    if version > 1 or stored is not None:
        if stored != _checksum(tensors, metadata if version > 1 else {}):
            raise ValueError("wrong checksum")
    return tensors, metadata


def is_ours(path: Path) -> bool:
    """Whether a safetensors file is a model that netlib wrote."""
    with safe_open(path, "pt") as file:
        return {"architecture", "preprocessing"} <= {*(file.metadata() or ())}


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    running = xxhash.xxh3_128()
    for name in sorted(tensors):
        running.update(name.encode())
        running.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    for name in sorted(metadata):
        running.update((name + metadata[name]).encode())
    return running.hexdigest()
