"""Where an index's pictures lie. The image store reads every source through `Pictures`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Protocol

import numpy as np
import xxhash
from PIL import Image

from netlib.base.files import digest, joint_stamp, stamp
from netlib.base.parallel import chosen_threads, map_ahead
from netlib.base.workers import Workers
from netlib.data.decode import (
    RECORD,
    THUMBNAIL,
    WHOLE,
    Chunk,
    Header,
    Shape,
    decode_all,
    peek,
    resized,
)
from netlib.data.entries import AT_ONCE, Names
from netlib.data.formats.opening import Picture

STAMP_SECONDS = 4e-6  # for a file on a local disk


class Pictures(Protocol):
    """Each method takes the names of index entries."""

    @property
    def chunk(self) -> int:
        """How many are worth decoding in one go."""

    def address(self, name: str) -> str:
        """What the user knows the picture by."""

    def picture(self, name: str) -> Picture: ...

    def stored_bytes(self, name: str) -> int: ...

    def header(self, name: str) -> Header | None:
        """None if it is unreadable."""

    def identity(self, names: Names) -> str:
        """Changes whenever one of the pictures does."""

    def decode(self, names: Sequence[str], shape: Shape, workers: Workers) -> Chunk: ...


@dataclass(frozen=True)
class Files:
    root: Path
    chunk = 32

    def address(self, name: str) -> str:
        return name if name.startswith("/") else self._prefix + name  # a tenth of join's time

    picture = address

    @cached_property
    def _prefix(self) -> str:
        return os.path.join(self.root, "")

    def stored_bytes(self, name: str) -> int:
        return stamp(self.address(name))[0]

    def header(self, name: str) -> Header | None:
        return peek(self.address(name))

    def identity(self, names: Names) -> str:
        running, threads = xxhash.xxh3_128(), chosen_threads()
        with Workers(threads, STAMP_SECONDS * len(names.spans)) as workers:
            parts = batched(map(self.address, names), AT_ONCE)
            for stamps in map_ahead(partial(workers.call, joint_stamp), parts, threads):
                running.update(stamps)
        return running.hexdigest()

    def decode(self, names: Sequence[str], shape: Shape, workers: Workers) -> Chunk:
        return workers.call(decode_all, [*map(self.address, names)], shape, True)


@dataclass(frozen=True)
class Packed:
    """Pictures that have no file each: inside Parquet files or shards, or in memory."""

    picture: Callable[[str], Picture]
    version: object  # changes with any of them
    chunk: int = 32

    def address(self, name: str) -> str:
        return name

    def stored_bytes(self, name: str) -> int:
        return 0

    def header(self, name: str) -> Header | None:
        return peek(self.picture(name))

    def identity(self, names: Names) -> str:
        return digest(self.version, "\n".join(names))

    def decode(self, names: Sequence[str], shape: Shape, workers: Workers) -> Chunk:
        pictures = [*map(self.picture, names)]
        encoded = all(isinstance(picture, str | bytes) for picture in pictures)
        return (workers if encoded else Workers()).call(decode_all, pictures, shape, True)


class GreyArray:
    """Square grey images that come as one array, and are taken from it many at a time."""

    chunk = 4096

    def __init__(
        self, load: Callable[[], np.ndarray], names: Sequence[str], side: int, version: object
    ) -> None:
        """`load` gives uint8 N x side x side in the order of `names`. `version` changes with it."""
        self._load, self._names, self._side, self._version = load, names, side, version

    @cached_property
    def _by_name(self) -> dict[str, np.ndarray]:
        return dict(zip(self._names, self._load(), strict=True))

    def address(self, name: str) -> str:
        return name

    def picture(self, name: str) -> np.ndarray:
        return self._by_name[name]

    def stored_bytes(self, name: str) -> int:
        return 0

    def header(self, name: str) -> Header:
        return Header(self._side, 1)

    def identity(self, names: Names) -> str:
        return digest(self._version, "\n".join(names))

    def decode(self, names: Sequence[str], shape: Shape, workers: Workers) -> Chunk:
        images = [*map(self.picture, names)]
        records = np.zeros(len(images), RECORD)
        records["channels"] = 1
        records["area"] = self._side**2
        records["digest"] = [xxhash.xxh3_64_intdigest(image.data) for image in images]
        nearest = ((np.arange(THUMBNAIL) + 0.5) * self._side / THUMBNAIL).astype(int)
        thumbnails = np.stack(images).take(nearest, 1).take(nearest, 2)
        if shape.fit == WHOLE:
            return Chunk(decode_all(images, shape).pixels, thumbnails, records, {})
        if (self._side, self._side, 1) != shape.dimensions:
            images = [resized(Image.fromarray(image), shape) for image in images]
        return Chunk(np.stack(images).reshape(-1, *shape.dimensions), thumbnails, records, {})
