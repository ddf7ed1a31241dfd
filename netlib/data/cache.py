"""Decode once: every image of an index as one memory-mapped uint8 array, or compressed."""

import contextlib
import json
import math
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import PIL

from netlib.base.errors import UserError
from netlib.base.files import building, digest, stamp, write_text
from netlib.base.observer import Observer
from netlib.base.parallel import map_ahead
from netlib.base.workers import Workers
from netlib.data.compressed import PLACE, Compressed
from netlib.data.decode import RECORD, THUMBNAIL, VIEWED, WHOLE, Chunk, Shape, full_digest
from netlib.data.index import Index
from netlib.data.outline import outline_of
from netlib.data.parts import Parts
from netlib.data.store import ImageStore, OnTheFly, Pixels

DECODER_VERSION = 7  # raise it when the same file would give other pixels
CHUNK_BYTES = 2**25
LEAST_DECODING_SECONDS = 3e-4  # for the smallest image
COMMIT_SECONDS = 0.25  # short, so that decoding runs ahead while the disk syncs
BRIGHTEST_SHARE = 0.02  # of the images, which are clipped so that the rest need not be dark
JPEG_GAIN = 6  # times smaller than its pixels, for a photo with much detail
DISK_SHARE = 0.8  # of the free space that one cache may take


@dataclass
class _State:
    source: str
    channels: int
    stored: bool
    done: int = 0
    whole: bool = False
    unreadable: list[tuple[int, str]] = field(default_factory=list)


def cached_images(
    index: Index,
    wanted: Shape,
    cache_dir: Path,
    threads: int,
    observer: Observer,
    stored_size: int = 0,
) -> ImageStore:
    """Open the cache for these files at this size, building or finishing it first if need be.

    If `wanted` has no channels, they follow from the files. So does a missing white. With a
    `stored_size` the images are compressed, and all processes that call this share the work.
    """
    asked = replace(wanted, size=stored_size, fit=WHOLE) if stored_size else wanted
    folder = cache_dir / "images" / digest(DECODER_VERSION, PIL.__version__, asked, index.identity)
    if stored_size:
        _build_parts(folder, index, asked, threads, observer)
    with building(folder, observer):
        state = _usable_state(folder, index, asked) or _fresh_state(folder, index, asked)
        stored = replace(asked, channels=state.channels)
        if not state.whole:
            _build(folder, state, index, stored, threads, observer)
        if not wanted.white:
            stored = _even_out_depth(folder, state, index, stored, threads, observer)
        records = np.asarray(np.memmap(folder / "records", RECORD, "r"))
        shape, unreadable = (
            replace(stored, size=wanted.size, fit=wanted.fit),
            dict(state.unreadable),
        )
        pixels: Pixels
        pixels = exact = OnTheFly(index, shape, set(unreadable), threads)
        if stored_size:
            unstored = OnTheFly(index, stored, set(unreadable), threads).decode
            pixels = Compressed(folder, shape, threads, unstored)
        elif state.stored:
            layout = (len(records), *shape.dimensions)
            pixels = np.asarray(np.memmap(folder / "pixels", np.uint8, "r", shape=layout))
        if not state.stored:
            observer.notice(f"No room for a cache in {cache_dir}: decoding images on the fly.")
    if not wanted.channels and shape.channels == 1 and _holds_colour(index, records, unreadable):
        # A sample showed only grey images. They are stored as colour if any other is.
        in_colour = replace(wanted, channels=3)
        return cached_images(index, in_colour, cache_dir, threads, observer, stored_size)
    digests, contents, areas = (records[name] for name in ("digest", "content", "area"))
    both = pixels, exact if stored_size else pixels
    return ImageStore(index, *both, shape, digests, unreadable, folder, contents, areas)


def _build_parts(
    folder: Path, index: Index, wanted: Shape, threads: int, observer: Observer
) -> None:
    with building(folder, observer):
        state = _usable_state(folder, index, wanted) or _fresh_state(folder, index, wanted)
    if not state.whole:
        shape = replace(wanted, channels=state.channels)
        parts = Parts(folder, len(index.entries), state.stored)
        parts.build(lambda rows: _chunks(index, shape, rows, threads), observer)


def _usable_state(folder: Path, index: Index, wanted: Shape) -> _State | None:
    """What an earlier build left, unless it is damaged or its failures may have passed."""
    try:
        state = _State(**json.loads((folder / "state.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    shape = replace(wanted, channels=state.channels)
    if any(stamp(folder / name)[0] < length for name, length in _lengths(state, shape).items()):
        return None
    if wanted.fit == WHOLE and state.whole and not Parts(folder, state.done, True).whole():
        return None
    # A missing decoder or a network share's hiccup leaves no trace in the file's stamp.
    if any(not _decode(index, [row], shape).unreadable for row, _ in state.unreadable):
        return None
    return state


def _fresh_state(folder: Path, index: Index, wanted: Shape) -> _State:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    size, channels = wanted.size, wanted.channels or outline_of(index).channels
    if wanted.fit == WHOLE and channels not in VIEWED:
        raise UserError(f"--crop and --stored-size need grey or colour, not {channels} bands.")
    needed = len(index.entries) * size * size * channels / (JPEG_GAIN if wanted.fit == WHOLE else 1)
    fits = needed < DISK_SHARE * shutil.disk_usage(folder).free
    state = _State(
        f"{index.root} at {size} px{', compressed' * (wanted.fit == WHOLE)}", channels, stored=fits
    )
    write_text(folder / "state.json", json.dumps(asdict(state)))
    return state


def _holds_colour(index: Index, records: np.ndarray, unreadable: Iterable[int]) -> bool:
    headers = filter(None, map(index.pictures.header, index.names(unreadable)))
    return bool((records["channels"] > 1).any()) or any(h.channels > 1 for h in headers)


def _lengths(state: _State, shape: Shape) -> dict[str, int]:
    return {name: state.done * size for name, size in _row_bytes(state, shape).items()}


def _row_bytes(state: _State, shape: Shape) -> dict[str, int]:
    """By file, each of which is named for its field of a `Chunk`."""
    pixels = {"pixels": math.prod(shape.dimensions)} if state.stored else {}
    if shape.fit == WHOLE:
        pixels = {"pixels": PLACE.itemsize}
    return pixels | {"thumbnails": THUMBNAIL**2, "records": RECORD.itemsize}


def _build(
    folder: Path, state: _State, index: Index, shape: Shape, threads: int, observer: Observer
) -> None:
    """Append decoded rows, noting often how many are safely on disk."""
    with contextlib.ExitStack() as held:
        files = {}
        for name, length in _lengths(state, shape).items():
            files[name] = held.enter_context((folder / name).open("ab"))
            files[name].truncate(length)

        def commit() -> float:
            for file in files.values():
                file.flush()
                os.fsync(file.fileno())
            write_text(folder / "state.json", json.dumps(asdict(state)))
            return time.monotonic()

        committed, count = time.monotonic(), len(index.entries)
        parts, rows = Parts(folder, count, state.stored), range(state.done, count)
        whole = shape.fit == WHOLE
        for chunk in parts.chunks(state.done) if whole else _chunks(index, shape, rows, threads):
            for name, file in files.items():
                file.write(getattr(chunk, name).data)
            state.unreadable += [(state.done + row, why) for row, why in chunk.unreadable.items()]
            state.done += len(chunk.records)
            if time.monotonic() - committed > COMMIT_SECONDS:
                committed = commit()
            observer.progress("Decoding", state.done, count)
            observer.check_stop()
        files["records"].flush()
        _match_digests_across_formats(folder / "records", index, threads, observer)
        state.whole = True
        commit()
        if whole:
            parts.tidy()


def _chunks(index: Index, shape: Shape, rows: range, threads: int) -> Iterator[Chunk]:
    size = min(index.pictures.chunk, 1 + CHUNK_BYTES // math.prod(shape.dimensions))
    parts = (rows[at : at + size] for at in range(0, len(rows), size))
    with Workers(threads, LEAST_DECODING_SECONDS * len(rows)) as workers:
        decode = index.pictures.decode
        yield from map_ahead(lambda part: decode(index.names(part), shape, workers), parts, threads)


def _decode(index: Index, rows: Iterable[int], shape: Shape) -> Chunk:
    return index.pictures.decode(index.names(rows), shape, Workers())


def _even_out_depth(
    folder: Path, state: _State, index: Index, shape: Shape, threads: int, observer: Observer
) -> Shape:
    """On its own, a dark 16-bit image passes for a bright one of fewer bits. Decode it again."""
    found = np.asarray(np.memmap(folder / "records", RECORD, "r"))
    deep = found[found["white"] > 0]
    if not len(deep):
        return shape
    white = float(np.quantile(deep["white"], 1 - BRIGHTEST_SHARE, method="higher"))
    signed = (deep["black"] < 0).mean() > BRIGHTEST_SHARE
    shape = replace(shape, black=-white if signed else 0.0, white=white)
    others = (found["white"] != white) | (found["black"] != shape.black)
    rows = np.flatnonzero(others & (found["white"] > 0)).tolist()
    if not rows:
        return shape
    redone = map_ahead(lambda row: _decode(index, [row], shape), rows, threads)
    if shape.fit == WHOLE:
        redone = map(Parts(folder, state.done, state.stored).added, redone)
    files = {
        name: np.memmap(folder / name, (np.void, size), "r+")
        for name, size in _row_bytes(state, shape).items()
    }
    for done, (row, chunk) in enumerate(zip(rows, redone, strict=True), 1):
        for name, file in files.items():
            file[row] = getattr(chunk, name).tobytes()
        observer.progress("Matching bit depths", done, len(rows))
        observer.check_stop()
    for file in files.values():
        file.flush()
    return shape


def _match_digests_across_formats(
    path: Path, index: Index, threads: int, observer: Observer
) -> None:
    """Digest in full each reduced JPEG that another file of its area could be a copy of."""
    records = np.memmap(path, RECORD, "r+")
    rivals = records["area"][~records["reduced"]]
    rows = np.flatnonzero(records["reduced"] & np.isin(records["area"], rivals)).tolist()
    pictures = map(index.pictures.picture, index.names(rows))
    for row, value in zip(rows, map_ahead(full_digest, pictures, threads), strict=True):
        records["digest"][row] = value
        observer.check_stop()
    records.flush()
