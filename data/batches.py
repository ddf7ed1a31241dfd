"""Batches on the device, from a resident, memory-mapped or on-the-fly source."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import psutil
import torch
from torch import Tensor

from data.augment import Augmentation, mix, transform
from data.cache import OnTheFly
from data.order import AUGMENT_STREAM, Order, share
from data.parallel import map_ahead

RESIDENT_SHARE = 0.3  # of free GPU memory that the data may take
MAPPED_SHARE = 0.5  # of free host memory, past which reads are likely to wait for the disk
SMALLEST_PIECE = 2  # batch norm cannot train on one image

Item = TypeVar("Item")
Result = TypeVar("Result")


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def as_input(stored: Tensor) -> Tensor:
    """uint8 N x H x W x C becomes float N x C x H x W, from 0 to 1. Features pass unchanged."""
    if stored.dtype != torch.uint8:
        return stored
    return stored.permute(0, 3, 1, 2).float().div_(255)


class Source:
    """Stored images or features, read by row onto the device."""

    def __init__(
        self, stored: np.ndarray | OnTheFly, device: torch.device, resident: bool | None = None
    ) -> None:
        self.device, self._stored = device, stored
        self._on_device: Tensor | None = None
        self.prefetched = True
        if isinstance(stored, OnTheFly):
            return
        if resident is None and device.type == "cuda":
            resident = stored.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
        if resident:
            with warnings.catch_warnings(action="ignore"):  # read-only, and we only read
                self._on_device = torch.from_numpy(stored).to(device)
        in_memory = stored.nbytes < MAPPED_SHARE * psutil.virtual_memory().available
        self.prefetched = not resident and not (device.type == "cpu" and in_memory)

    def read(self, rows: np.ndarray) -> Tensor:
        if self._on_device is not None:
            return as_input(self._on_device[to_device(rows, self.device)])
        return as_input(to_device(self._stored[rows], self.device))

    def ahead(self, make: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Map `make` over `items`, on a thread where reading would hold up the device."""
        return map_ahead(make, items, threads=1) if self.prefetched else map(make, items)

    def in_order(self, rows: np.ndarray, batch_size: int) -> Iterator[Tensor]:
        """Unaugmented batches that hold each row once."""
        starts = range(0, len(rows), batch_size)
        return self.ahead(self.read, (rows[at : at + batch_size] for at in starts))


class Piece(NamedTuple):
    """The part of a global batch that one forward pass takes."""

    inputs: Tensor
    labels: Tensor  # N x 1, or N x 2 for mixed images
    weights: Tensor  # like labels. They sum to 1 for each image, and to 0 for padding


class Batch(NamedTuple):
    pieces: list[Piece]  # this process's
    size: int  # of the global batch


@dataclass(frozen=True)
class TrainingBatches:
    source: Source
    labels: np.ndarray
    order: Order
    augmentation: Augmentation
    image_size: int
    seed: int
    rank: int = 0
    world_size: int = 1
    accumulate: int = 1

    def between(self, first_step: int, end_step: int) -> Iterator[Batch]:
        return self.source.ahead(self.at, range(first_step, end_step))

    def at(self, step: int) -> Batch:
        rows = self.order.rows(step)
        drawn = {}
        if self.augmentation.active:
            random = np.random.default_rng([self.seed, AUGMENT_STREAM, step])
            drawn = self.augmentation.draw(random, len(rows), self.image_size)
        parts = range(self.rank * self.accumulate, (self.rank + 1) * self.accumulate)
        shares = [share(len(rows), part, self.world_size * self.accumulate) for part in parts]
        return Batch([self._piece(rows, drawn, own) for own in shares], len(rows))

    def _piece(self, rows: np.ndarray, drawn: dict[str, np.ndarray], own: range) -> Piece:
        # A share that is too small borrows its neighbours, which then count for nothing.
        places = np.arange(own.start, max(own.stop, own.start + SMALLEST_PIECE))
        weights = self._floats(places < own.stop)[:, None]
        places = places % len(rows)
        inputs, parameters = self._augmented(rows, drawn, places)
        labels = self.labels[rows[places], None]
        if "blend" in drawn:
            partners = (places + 1) % len(rows)
            inputs, foreign = mix(inputs, self._augmented(rows, drawn, partners)[0], parameters)
            labels = np.concatenate([labels, self.labels[rows[partners], None]], 1)
            weights = weights * torch.stack([1 - foreign, foreign], 1)
        return Piece(inputs, to_device(labels, self.source.device), weights)

    def _augmented(
        self, rows: np.ndarray, drawn: dict[str, np.ndarray], places: np.ndarray
    ) -> tuple[Tensor, dict[str, Tensor]]:
        parameters = {name: self._floats(values[places]) for name, values in drawn.items()}
        return transform(self.source.read(rows[places]), parameters), parameters

    def _floats(self, values: np.ndarray) -> Tensor:
        return to_device(values.astype(np.float32), self.source.device)
