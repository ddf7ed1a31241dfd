"""The labelled list of a dataset's images, made without decoding any."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data.errors import UserError

MAX_CLASSES = 100_000


class Entry(NamedTuple):
    name: str  # relative to the index's root, so that a moved dataset splits the same way
    label: str
    split: str = ""  # train, val or test where the source says so
    group: str = ""


class Skipped(NamedTuple):
    path: str
    reason: str


@dataclass(frozen=True)
class Packed:
    """Images that come as one array rather than as files."""

    load: Callable[[], np.ndarray]  # uint8, N x H x W, in the order of the entries
    identity: object  # changes when the pixels do
    side: int


@dataclass(frozen=True)
class Index:
    root: Path
    entries: Sequence[Entry]
    packed: Packed | None = None
    missing: Sequence[Skipped] = field(default_factory=list)

    def __post_init__(self) -> None:
        classes = len({entry.label for entry in self.entries})
        if classes > MAX_CLASSES:
            raise UserError(
                f"{self.root} has {classes:,} labels; the limit is {MAX_CLASSES:,} classes."
            )

    def sample(self, count: int) -> "Index":
        """About `count` entries and at least five of each class, with no split or group."""
        by_label = defaultdict(list)
        for row, entry in enumerate(self.entries):
            by_label[entry.label].append(row)
        each = max(5, count // len(by_label))
        part = self.only(sorted(row for members in by_label.values() for row in members[:each]))
        return replace(part, entries=[Entry(*entry[:2]) for entry in part.entries], missing=[])

    def only(self, rows: list[int]) -> "Index":
        part = replace(self, entries=[self.entries[row] for row in rows])
        if whole := self.packed:
            packed = Packed(lambda: whole.load()[rows], (whole.identity, rows), whole.side)
            return replace(part, packed=packed)
        return part

    def path(self, row: int) -> str:
        """The image's file, or its name within a packed dataset."""
        name = self.entries[row].name
        return name if self.packed else os.path.join(self.root, name)
