"""The image store: each row's picture, name and identity, whatever holds them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from netlib.base.errors import UserError
from netlib.base.files import digest
from netlib.base.parallel import map_ahead
from netlib.data.compressed import Compressed
from netlib.data.decode import THUMBNAIL, Shape, decode_all
from netlib.data.index import Index


class OnTheFly:
    """Stands in for the array of pixels, and decodes the pictures themselves."""

    def __init__(self, index: Index, shape: Shape, unreadable: set[int], threads: int) -> None:
        self._index, self._shape, self._unreadable = index, shape, unreadable
        self._threads = threads

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack(list(map_ahead(self.decode, rows.tolist(), self._threads)))

    def decode(self, row: int) -> Any:
        pictures, name = self._index.pictures, self._index.columns.names[row]
        picture = b"" if row in self._unreadable else pictures.picture(name)
        pixels, *_, unreadable = decode_all([picture], self._shape)
        if unreadable and row not in self._unreadable:
            raise UserError(f"{self._index.path(row)} changed during the run: {unreadable[0]}")
        return pixels[0]


Pixels = np.ndarray | OnTheFly | Compressed  # uint8, by row; black where unreadable


@dataclass(frozen=True)
class ImageStore:
    index: Index  # names each row
    pixels: Pixels
    exact: Pixels  # as prediction sees them: the same, unless those are compressed
    shape: Shape  # as stored, which need not be the size that a model sees
    digests: np.ndarray  # equal for images with the same pixels
    unreadable: dict[int, str]
    folder: Path  # in the cache, named for the files and the decoder
    contents: np.ndarray  # equal for JPEGs with the same bytes, at whatever size; 0 for the rest
    areas: np.ndarray  # of the pictures in their files

    @property
    def thumbnails(self) -> np.ndarray:
        layout = (len(self.digests), THUMBNAIL, THUMBNAIL)
        return np.asarray(np.memmap(self.folder / "thumbnails", np.uint8, "r", shape=layout))

    def marks(self, rows: np.ndarray) -> np.ndarray:
        """Sorted numbers by which another run can know these images again."""
        return np.setdiff1d([self.digests[rows], self.contents[rows]], np.zeros(1, np.uint64))

    def among(self, marks: np.ndarray) -> np.ndarray:
        """For each row, whether it is one of the images that gave `marks`."""
        return np.isin(self.digests, marks) | np.isin(self.contents, marks)

    @cached_property
    def identity(self) -> str:
        """Changes with any row's pixels, also when a file that looks the same becomes readable."""
        content = xxhash.xxh3_128_hexdigest(self.digests.tobytes())
        return digest(self.folder.name, self.shape, content, sorted(self.unreadable))
