"""Decode once: every image of an index as one memory-mapped uint8 array."""

import json
import math
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import PIL
import xxhash
from PIL import Image

from data.decode import Shape, Unreadable, decode, full_digest, peek, resized
from data.errors import UserError
from data.files import building, digest, stamp, write_text
from data.index import Index
from data.observer import Observer
from data.parallel import map_ahead

DECODER_VERSION = 2  # raise it when the same file would give other pixels
RECORD = np.dtype([("digest", "<u8"), ("area", "<u4"), ("reduced", "?"), ("white", "<f8")])
CHUNK = 32
COMMIT_SECONDS = 0.25  # short, so that decoding runs ahead while the disk syncs
DISK_SHARE = 0.8  # of the free space that one cache may take

Chunk = tuple[np.ndarray, np.ndarray, dict[int, str]]  # pixels, records, why rows are unreadable


class OnTheFly:
    """Stands in for the array when the disk has no room for it."""

    def __init__(self, index: Index, shape: Shape, threads: int) -> None:
        self._index, self._shape, self._threads = index, shape, threads

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack(list(map_ahead(self._decode, rows.tolist(), self._threads)))

    def _decode(self, row: int) -> np.ndarray:
        try:
            return decode(self._index.path(row), self._shape).pixels
        except Unreadable as reason:
            raise UserError(f"{self._index.path(row)} changed during the run: {reason}") from None


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray | OnTheFly  # one row for each entry of the index
    shape: Shape
    digests: np.ndarray  # equal for images with the same pixels
    unreadable: dict[int, str]
    key: str


@dataclass
class _State:
    source: str
    channels: int
    stored: bool
    done: int = 0
    whole: bool = False
    unreadable: list[tuple[int, str]] = field(default_factory=list)


def cached_images(
    index: Index, wanted: Shape, cache_dir: Path, threads: int, observer: Observer
) -> Images:
    """Open the cache for these files at this size, building or finishing it first if need be.

    If `wanted` has no channels, they and the bit depth follow from the files.
    """
    key = digest(DECODER_VERSION, PIL.__version__, wanted, _identity(index))
    folder = cache_dir / "images" / key
    count = len(index.entries)
    with building(folder, observer):
        state = _usable_state(folder, index, wanted) or _fresh_state(folder, index, wanted)
        shape = replace(wanted, channels=state.channels)
        if not state.whole:
            _build(folder, state, index, shape, threads, observer)
        if not wanted.channels:
            shape = _even_out_depth(folder, state, index, shape, threads, observer)
        digests = np.fromfile(folder / "records", RECORD)["digest"]
        pixels: np.ndarray | OnTheFly = OnTheFly(index, shape, threads)
        if state.stored:
            layout = (count, *shape.dimensions)
            pixels = np.asarray(np.memmap(folder / "pixels", np.uint8, "r", shape=layout))
        else:
            observer.notice(f"No room for a cache in {cache_dir}: decoding images on the fly.")
    return Images(pixels, shape, digests, dict(state.unreadable), key)


def decode_files(paths: Sequence[str], shape: Shape) -> Chunk:
    """Decode files into one array. An unreadable file leaves a black row and its reason."""
    pixels = np.zeros((len(paths), *shape.dimensions), np.uint8)
    records = np.zeros(len(paths), RECORD)
    unreadable = {}
    for row, path in enumerate(paths):
        try:
            decoded = decode(path, shape)
            pixels[row], records[row] = decoded.pixels, decoded[1:]
        except Unreadable as reason:
            unreadable[row] = str(reason)
    return pixels, records, unreadable


def _identity(index: Index) -> object:
    if index.packed:
        return index.packed.identity
    running = xxhash.xxh3_128()
    for path in map(index.path, range(len(index.entries))):
        running.update(ascii((path, stamp(path))).encode())
    return running.hexdigest()


def _usable_state(folder: Path, index: Index, wanted: Shape) -> _State | None:
    """What an earlier build left, unless it is damaged or its failures may have passed."""
    try:
        state = _State(**json.loads((folder / "state.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    shape = replace(wanted, channels=state.channels)
    if any(stamp(folder / name)[0] < length for name, length in _lengths(state, shape).items()):
        return None
    # A missing decoder or a network share's hiccup leaves no trace in the file's stamp.
    if any(not decode_files([index.path(row)], shape)[2] for row, _ in state.unreadable):
        return None
    return state


def _fresh_state(folder: Path, index: Index, wanted: Shape) -> _State:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    size, channels = wanted.size, wanted.channels or (1 if index.packed or _all_grey(index) else 3)
    needed = len(index.entries) * size * size * channels
    fits = needed < DISK_SHARE * shutil.disk_usage(folder).free
    return _State(f"{index.root} at {size} px", channels, stored=fits or index.packed is not None)


def _all_grey(index: Index) -> bool:
    headers = (peek(index.path(row)) for row in range(len(index.entries)))
    return all(header[1] for header in headers if header)


def _lengths(state: _State, shape: Shape) -> dict[str, int]:
    row_bytes = math.prod(shape.dimensions) if state.stored else 0
    return {"pixels": state.done * row_bytes, "records": state.done * RECORD.itemsize}


def _build(
    folder: Path, state: _State, index: Index, shape: Shape, threads: int, observer: Observer
) -> None:
    """Append decoded rows, noting often how many are safely on disk."""
    with (folder / "pixels").open("ab") as pixel_file, (folder / "records").open("ab") as records:
        files = {"pixels": pixel_file, "records": records}
        for name, length in _lengths(state, shape).items():
            files[name].truncate(length)

        def commit() -> float:
            for file in files.values():
                file.flush()
                os.fsync(file.fileno())
            write_text(folder / "state.json", json.dumps(asdict(state)))
            return time.monotonic()

        committed = time.monotonic()
        for pixels, chunk_records, unreadable in _chunks(index, shape, state.done, threads):
            if state.stored:
                pixel_file.write(pixels.data)
            records.write(chunk_records.tobytes())
            state.unreadable += [(state.done + row, why) for row, why in unreadable.items()]
            state.done += len(pixels)
            if time.monotonic() - committed > COMMIT_SECONDS:
                committed = commit()
            observer.progress("Decoding", state.done, len(index.entries))
            observer.check_stop()
        records.flush()
        _match_digests_across_formats(folder / "records", index, threads, observer)
        state.whole = True
        commit()


def _chunks(index: Index, shape: Shape, start: int, threads: int) -> Iterator[Chunk]:
    count = len(index.entries)
    if index.packed:
        array = index.packed.load()
        return (_unpack(array[at : at + 4096], shape) for at in range(start, count, 4096))

    def decode_from(first: int) -> Chunk:
        rows = range(first, min(first + CHUNK, count))
        return decode_files([index.path(row) for row in rows], shape)

    return map_ahead(decode_from, range(start, count, CHUNK), threads)


def _unpack(array: np.ndarray, shape: Shape) -> Chunk:
    records = np.zeros(len(array), RECORD)
    records["digest"] = [xxhash.xxh3_64_intdigest(image.data) for image in array]
    if (*array.shape[1:], 1) != shape.dimensions:
        array = np.stack([resized(Image.fromarray(image), shape) for image in array])
    return array, records, {}


def _even_out_depth(
    folder: Path, state: _State, index: Index, shape: Shape, threads: int, observer: Observer
) -> Shape:
    """On its own, a dark 16-bit image passes for a bright one of fewer bits. Decode it again."""
    whites = np.fromfile(folder / "records", RECORD)["white"]
    shape = replace(shape, white=float(whites.max()))
    rows = np.flatnonzero((whites > 0) & (whites < shape.white)).tolist()
    if not rows:
        return shape
    records = np.memmap(folder / "records", RECORD, "r+")
    redone = map_ahead(lambda row: decode_files([index.path(row)], shape), rows, threads)
    with (folder / "pixels").open("r+b", buffering=0) as file:
        for done, (row, (pixels, record, _)) in enumerate(zip(rows, redone, strict=True), 1):
            if state.stored:
                os.pwrite(file.fileno(), pixels.data, row * pixels.nbytes)
            records[row] = record[0]
            observer.progress("Matching bit depths", done, len(rows))
            observer.check_stop()
        os.fsync(file.fileno())
    records.flush()
    return shape


def _match_digests_across_formats(
    path: Path, index: Index, threads: int, observer: Observer
) -> None:
    """Digest in full each reduced JPEG that another file of its area could be a copy of."""
    records = np.memmap(path, RECORD, "r+")
    rivals = records["area"][~records["reduced"]]
    rows = np.flatnonzero(records["reduced"] & np.isin(records["area"], rivals)).tolist()
    for row, value in zip(
        rows, map_ahead(full_digest, map(index.path, rows), threads), strict=True
    ):
        records["digest"][row] = value
        observer.check_stop()
    records.flush()
