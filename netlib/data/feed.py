"""Stored rows on the device, from resident, memory-mapped, compressed or on-the-fly storage."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn import functional

from netlib.base.parallel import map_ahead
from netlib.data.compressed import Compressed
from netlib.data.store import Pixels

RESIDENT_SHARE = 0.3  # of free GPU memory that the data may take
MAPPED_SHARE = 0.5  # of free host memory, past which reads are likely to wait for the disk


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def as_input(stored: Tensor, size: int = 0) -> Tensor:
    """N x H x W x C becomes N x C x H x W. Pixels become floats from 0 to 1, at `size` if given."""
    if stored.dtype != torch.uint8:
        return stored.permute(0, 3, 1, 2) if stored.ndim == 4 else stored
    images = stored.permute(0, 3, 1, 2).float().div_(255)
    if size in (0, images.shape[-1]):
        return images
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


class Feed:
    """Stored images or features, read by row onto the device."""

    def __init__(
        self,
        stored: Pixels,
        device: torch.device,
        resident: bool | None = None,
        size: int = 0,
        rows: np.ndarray | None = None,
    ) -> None:
        """Images are brought to `size`, if one is given and they are stored at another.

        `rows` are those that `stored` holds, in its order, if it does not hold them all.
        """
        self._places = None
        if rows is not None:
            self._places = np.full(rows.max() + 1, len(rows))
            self._places[rows] = np.arange(len(rows))
        self.device, self._stored, self._size = device, stored, size
        self._on_device: Tensor | None = None
        self.prefetched = True
        if not isinstance(stored, np.ndarray):
            return
        if resident is None and device.type == "cuda":
            resident = stored.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
        if resident:
            with warnings.catch_warnings(action="ignore"):  # read-only, and we only read
                self._on_device = torch.from_numpy(stored).to(device)
        in_memory = stored.nbytes < MAPPED_SHARE * psutil.virtual_memory().available
        self.prefetched = not resident and not (device.type == "cpu" and in_memory)

    def stored(self, rows: np.ndarray) -> Tensor:
        rows = rows if self._places is None else self._places[rows]
        if self._on_device is not None:
            return self._on_device[to_device(rows, self.device)]
        return self._sent(self._stored[rows])

    def crops(self, rows: np.ndarray, draws: np.ndarray, size: int) -> Tensor:
        assert isinstance(self._stored, Compressed)
        return self._sent(self._stored.crops(rows, draws, size))

    def _sent(self, values: np.ndarray) -> Tensor:
        if self.device.type != "cuda":
            return to_device(values, self.device)
        # On a stream of its own, the copy overlaps with the step that the card is still taking.
        working = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._copying):
            stored = to_device(values, self.device)
        working.wait_stream(self._copying)
        stored.record_stream(working)
        return stored

    @cached_property
    def _copying(self) -> torch.cuda.Stream:
        # Streams come from a small pool for each priority, and a graph records on a usual one.
        return torch.cuda.Stream(self.device, priority=-1)

    def read(self, rows: np.ndarray) -> Tensor:
        return as_input(self.stored(rows), self._size)

    def ahead[Item, Result](
        self, make: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Map `make` over `items`, on a thread where reading would hold up the device."""
        return map_ahead(make, items, threads=1) if self.prefetched else map(make, items)

    def in_order(self, rows: np.ndarray, batch_size: int) -> Iterator[Tensor]:
        """Unaugmented batches that hold each row once."""
        starts = range(0, len(rows), batch_size)
        return self.ahead(self.read, (rows[at : at + batch_size] for at in starts))
