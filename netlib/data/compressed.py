"""Images that are shrunk once and kept as JPEGs with their aspect, in a few large files."""

import math
import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from netlib.base.errors import UserError
from netlib.data.decode import Shape, resized

PLACE = np.dtype([("part", "<u4"), ("start", "<u8"), ("length", "<u4")])
MOST_ASPECT = 4 / 3  # of a random crop


def part_file(folder: Path, part: int) -> Path:
    return folder / f"part-{part:03}"


def crop_box(
    height: int, width: int, least: float, aspect: float, area: float, down: float, across: float
) -> tuple[slice, slice]:
    """A box of at least the share `least` of the image. The other four are draws from 0 to 1."""
    ratio = MOST_ASPECT ** (2 * aspect - 1)
    largest = min(height**2 * ratio, width**2 / ratio)
    smallest = min(largest, least * height * width)
    pixels = smallest + area * (largest - smallest)
    tall, wide = (max(1, round(math.sqrt(pixels * side))) for side in (1 / ratio, ratio))
    top, left = int(down * (height - tall + 1)), int(across * (width - wide + 1))
    return slice(top, top + tall), slice(left, left + wide)


class Compressed:
    """Stands in for the array of pixels. Its workers are threads: no decoder holds the GIL."""

    def __init__(
        self, folder: Path, shape: Shape, threads: int, unstored: Callable[[int], bytes]
    ) -> None:
        """`unstored` makes a row's JPEG afresh, where the disk had no room for it."""
        self._folder, self._shape, self._unstored = folder, shape, unstored
        self._places = np.asarray(np.memmap(folder / "pixels", PLACE, "r"))
        parts = np.flatnonzero(np.bincount(self._places["part"])).tolist()
        self._files = {part: os.open(part_file(folder, part), os.O_RDONLY) for part in parts}
        for descriptor in self._files.values():
            weakref.finalize(self, os.close, descriptor)
        self._threads = threads

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        def square(_: int, pixels: np.ndarray) -> np.ndarray:
            picture = Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])
            return resized(picture, self._shape)

        return self._each(rows, self._shape.size, square)

    def crops(self, rows: np.ndarray, draws: np.ndarray, size: int) -> np.ndarray:
        """`draws` hold the last five arguments of `crop_box`, for each row."""
        import torch  # only here, since the cache and the search for copies need none

        numbers, mode = draws.tolist(), self._shape.interpolation

        def crop(at: int, pixels: np.ndarray) -> np.ndarray:
            part = np.ascontiguousarray(pixels[crop_box(*pixels.shape[:2], *numbers[at])])
            # torch resizes bytes as Pillow does, but with vector instructions.
            batch = torch.from_numpy(part[None]).permute(0, 3, 1, 2)
            scaled = torch.nn.functional.interpolate(batch, size, mode=mode, antialias=True)
            return scaled.numpy()[0].transpose(1, 2, 0)

        return self._each(rows, size, crop)

    def _each(
        self, rows: np.ndarray, size: int, make: Callable[[int, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        from imagecodecs import JpegError, jpeg_decode

        images = np.zeros((len(rows), size, size, self._shape.channels), np.uint8)
        places = self._places[rows].tolist()

        def work(first: int) -> None:
            for at in range(first, len(rows), self._threads):
                part, start, length = places[at]
                content = os.pread(self._files[part], length, start) or self._unstored(rows[at])
                if content:
                    images[at] = make(at, np.atleast_3d(jpeg_decode(content)))

        try:
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(work, range(min(len(rows), self._threads))))
        except JpegError:
            raise UserError(f"The cache {self._folder} is damaged. Delete that folder.") from None
        return images
