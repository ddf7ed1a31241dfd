"""Building the compressed store: each process takes the next part that no other has begun."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import Timeout

from netlib.base.files import atomic, building, lock_of, stamp
from netlib.base.observer import Observer
from netlib.data.compressed import PLACE, part_file
from netlib.data.decode import Chunk

MOST_PARTS, FEWEST_ROWS = 128, 1024  # a kill costs each process its one unfinished part


@dataclass(frozen=True)
class Parts:
    folder: Path
    count: int  # of all rows
    stored: bool  # else the parts stay empty, for lack of room

    @property
    def rows(self) -> list[range]:
        size = max(FEWEST_ROWS, 1 + self.count // MOST_PARTS)
        return [range(at, min(at + size, self.count)) for at in range(0, self.count, size)]

    def build(self, decode: Callable[[range], Iterator[Chunk]], observer: Observer) -> None:
        for waiting in (False, True):  # the second round takes over from any process that died
            for part, rows in enumerate(self.rows):
                path = part_file(self.folder, part)
                with (
                    contextlib.suppress(Timeout),
                    building(path, observer) if waiting else lock_of(path).acquire(timeout=0),
                ):
                    if not path.exists():
                        self._write(part, decode(rows), observer)

    def _write(self, part: int, chunks: Iterator[Chunk], observer: Observer) -> None:
        unreadable: dict[int, str] = {}
        columns, done = [], 0
        with atomic(part_file(self.folder, part)) as scratch, scratch.open("wb") as file:
            for chunk in chunks:
                columns.append(self._placed(chunk, part, file)[:3])
                unreadable |= {done + row: why for row, why in chunk.unreadable.items()}
                done += len(chunk.records)
                observer.progress("Compressing", self.rows[part].start + done, self.count)
                observer.check_stop()
            with atomic(self._notes(part)) as notes, notes.open("wb") as other:
                reasons: Any = json.dumps([*unreadable.items()])
                np.savez(other, *map(np.concatenate, zip(*columns, strict=True)), reasons)

    def chunks(self, start: int) -> Iterator[Chunk]:
        """The built parts from row `start` on, with places for pixels."""
        for part, rows in enumerate(self.rows):
            if rows.start >= start:
                with np.load(self._notes(part)) as notes:
                    places, thumbnails, records, reasons = notes.values()
                yield Chunk(places, thumbnails, records, dict(json.loads(str(reasons))))

    def added(self, chunk: Chunk) -> Chunk:
        """For rows that were decoded again. They go into a part of their own."""
        with part_file(self.folder, len(self.rows)).open("ab") as file:
            placed = self._placed(chunk, len(self.rows), file)
            file.flush()
            os.fsync(file.fileno())
        return placed

    def tidy(self) -> None:
        for part in range(len(self.rows)):
            self._notes(part).unlink(missing_ok=True)

    def whole(self) -> bool:
        """Whether every place that was noted lies within its file."""
        places = np.memmap(self.folder / "pixels", PLACE, "r", shape=self.count)
        files = [part_file(self.folder, part) for part in range(places["part"].max() + 1)]
        sizes = np.array([stamp(file)[0] if file.exists() else -1 for file in files])
        return bool((places["start"] + places["length"] <= sizes[places["part"]]).all())

    def _placed(self, chunk: Chunk, part: int, file: BinaryIO) -> Chunk:
        places = np.zeros(len(chunk.records), PLACE)
        for row, content in enumerate(chunk.pixels):
            places[row] = part, file.tell(), file.write(content) if self.stored else 0
        return chunk._replace(pixels=places)

    def _notes(self, part: int) -> Path:
        return part_file(self.folder, part).with_suffix(".npz")
