"""The labelled list of a dataset's images, made without decoding any."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netlib.base.errors import UserError
from netlib.data.entries import Column, Entries, Entry
from netlib.data.pictures import Pictures

MAX_CLASSES = 100_000
MOST_LOST_SHARE = 0.2  # of the files, that may be missing or unreadable
LABEL_SEPARATOR = ";"  # between the classes of one image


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
        object.__setattr__(self, "entries", Entries.of(self.entries))
        classes = len(self.classes_in(self.columns.labels.texts))
        if classes > MAX_CLASSES:
            raise UserError(
                f"{self.root} has {classes:,} labels; the limit is {MAX_CLASSES:,} classes."
            )

    @property
    def columns(self) -> Entries:
        return Entries.of(self.entries)

    @cached_property
    def identity(self) -> str:
        """Changes whenever one of the pictures does."""
        return self.pictures.identity(self.columns.names)

    def classes_of(self, label: str) -> list[str]:
        return [*filter(None, label.split(LABEL_SEPARATOR))] if self.multi_label else [label]

    def classes_in(self, labels: Iterable[str]) -> set[str]:
        return {name for label in set(labels) for name in self.classes_of(label)}

    def kinds(self) -> Column:
        """The one class that stands for each entry in splits and samples: its rarest."""
        labels, sizes = self.columns.labels, Counter[str]()
        if not self.multi_label:
            return labels
        for label, size in labels.sizes().items():
            sizes.update(dict.fromkeys(self.classes_of(label), size))
        return labels.mapped(
            lambda label: min(self.classes_of(label), key=sizes.__getitem__, default="")
        )

    def sample(self, count: int) -> "Index":
        """About `count` entries and at least five of each class, with no split or group."""
        by_label = defaultdict(list)
        for row, kind in enumerate(self.kinds()):
            by_label[kind].append(row)
        each = max(5, count // len(by_label))
        part = self.only(sorted(row for members in by_label.values() for row in members[:each]))
        return replace(part, entries=[Entry(*entry[:2]) for entry in part.entries], missing=[])

    def only(self, rows: Sequence[int] | np.ndarray) -> "Index":
        return replace(self, entries=self.columns.take(np.asarray(rows, int)))

    def only_split(self, split: str) -> "Index":
        return replace(
            self,
            entries=self.columns.take(np.flatnonzero(self.columns.splits.holds(split))),
            missing=[entry for entry in self.missing if entry.split == split],
        )

    @property
    def splits(self) -> set[str]:
        """Those that the source gives."""
        return {*self.columns.splits.texts, *(entry.split for entry in self.missing)} - {""}

    def names(self, rows: Iterable[int]) -> list[str]:
        return [*map(self.columns.names.__getitem__, rows)]

    def path(self, row: int) -> str:
        """The image's file, or its name within a packed dataset."""
        return self.pictures.address(self.columns.names[row])
