"""The labelled list of a dataset's images, made without decoding any."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from netlib.base.errors import UserError
from netlib.data.pictures import Pictures

MAX_CLASSES = 100_000
MOST_LOST_SHARE = 0.2  # of the files, that may be missing or unreadable
LABEL_SEPARATOR = ";"  # between the classes of one image


class Entry(NamedTuple):
    name: str  # relative to the index's root, so that a moved dataset splits the same way
    label: str  # in multi-label data, any number of classes in order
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
    layout: str = ""  # how it was read, for the user
    multi_label: bool = False
    lenient: bool = False  # any share of its files may be lost

    def __post_init__(self) -> None:
        classes = len(self.classes_in({entry.label for entry in self.entries}))
        if classes > MAX_CLASSES:
            raise UserError(
                f"{self.root} has {classes:,} labels; the limit is {MAX_CLASSES:,} classes."
            )

    def classes_of(self, label: str) -> list[str]:
        return [*filter(None, label.split(LABEL_SEPARATOR))] if self.multi_label else [label]

    def classes_in(self, labels: Iterable[str]) -> set[str]:
        return {name for label in set(labels) for name in self.classes_of(label)}

    def kinds(self) -> list[str]:
        """The one class that stands for each entry in splits and samples: its rarest."""
        labels = [entry.label for entry in self.entries]
        if not self.multi_label:
            return labels
        sizes = Counter(name for label in labels for name in self.classes_of(label))
        rarest = {
            label: min(self.classes_of(label), key=sizes.__getitem__, default="")
            for label in set(labels)
        }
        return [rarest[label] for label in labels]

    def sample(self, count: int) -> "Index":
        """About `count` entries and at least five of each class, with no split or group."""
        by_label = defaultdict(list)
        for row, kind in enumerate(self.kinds()):
            by_label[kind].append(row)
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
