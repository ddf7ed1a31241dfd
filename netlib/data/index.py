"""The labelled list of a dataset's images, made without decoding any."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from netlib.base.errors import UserError
from netlib.data.pictures import Pictures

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
class Index:
    root: Path
    entries: Sequence[Entry]
    pictures: Pictures
    missing: Sequence[Entry] = ()  # listed by the source, but not there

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
        return replace(self, entries=[self.entries[row] for row in rows])

    def only_split(self, split: str) -> "Index":
        return replace(
            self,
            entries=[entry for entry in self.entries if entry.split == split],
            missing=[entry for entry in self.missing if entry.split == split],
        )

    @property
    def splits(self) -> set[str]:
        """Those that the source gives."""
        return {entry.split for entry in (*self.entries, *self.missing)} - {""}

    def names(self, rows: Iterable[int]) -> list[str]:
        return [self.entries[row].name for row in rows]

    def path(self, row: int) -> str:
        """The image's file, or its name within a packed dataset."""
        return self.pictures.address(self.entries[row].name)
