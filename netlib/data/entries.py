"""An index's rows, held in columns that processes can map and share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

AT_ONCE = 2**14  # rows that are Python objects at one time
ENCODING = ("utf-8", "surrogatepass")  # which keeps any file name


class Entry(NamedTuple):
    name: str  # relative to the index's root, so that a moved dataset splits the same way
    label: str  # in multi-label data, any number of classes in order
    split: str = ""  # train, val or test where the source says so
    group: str = ""


@dataclass(frozen=True)
class Column:
    """Texts that repeat."""

    codes: np.ndarray  # by row, a position in `texts`
    texts: list[str]  # sorted, and each in use

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        codes = {text: code for code, text in enumerate(sorted(set(cells)))}
        return cls(np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)), [*codes])

    def __getitem__(self, row: int) -> str:
        return self.texts[self.codes[row]]

    def __iter__(self) -> Iterator[str]:
        return map(self.texts.__getitem__, numbers(self.codes))

    def take(self, rows: np.ndarray) -> "Column":
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.texts)) > 0
        texts = [self.texts[code] for code in np.flatnonzero(used)]
        return Column((used.cumsum(dtype=np.int32) - 1)[codes], texts)

    def mapped(self, function: Callable[[str], str]) -> "Column":
        changed = Column.of([*map(function, self.texts)])
        return Column(changed.codes[self.codes], changed.texts)

    def sizes(self) -> dict[str, int]:
        return dict(zip(self.texts, np.bincount(self.codes).tolist(), strict=True))

    def holds(self, *texts: str) -> np.ndarray:
        """By row."""
        return np.array([text in texts for text in self.texts], bool)[self.codes]


@dataclass(frozen=True)
class Names:
    """Texts that differ."""

    letters: np.ndarray
    spans: np.ndarray  # by row, the start and the end in `letters`

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        encoded = [cell.encode(*ENCODING) for cell in cells]
        bounds = np.cumsum([0, *map(len, encoded)])
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.c_[bounds[:-1], bounds[1:]])

    def __getitem__(self, row: int) -> str:
        start, end = self.spans[row].tolist()
        return str(self.letters.data[start:end], *ENCODING)

    def __iter__(self) -> Iterator[str]:
        letters, (codec, errors) = self.letters.data, ENCODING
        spans = zip(*map(numbers, self.spans.T), strict=True)
        return (str(letters[start:end], codec, errors) for start, end in spans)

    def take(self, rows: np.ndarray) -> "Names":
        return Names(self.letters, self.spans[rows])


@dataclass(frozen=True, eq=False)
class Entries(Sequence[Entry]):
    names: Names
    labels: Column
    splits: Column
    groups: Column

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Entries":
        if isinstance(entries, Entries):
            return entries
        names, *others = ([entry[at] for entry in entries] for at in range(len(Entry._fields)))
        return cls(Names.of(names), *map(Column.of, others))

    def __len__(self) -> int:
        return len(self.names.spans)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return self.take(np.arange(len(self))[row])
        return Entry(self.names[row], self.labels[row], self.splits[row], self.groups[row])

    def __iter__(self) -> Iterator[Entry]:
        return map(Entry, self.names, self.labels, self.splits, self.groups)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and [*self] == [*other]

    def take(self, rows: np.ndarray) -> "Entries":
        columns = (self.labels, self.splits, self.groups)
        return Entries(self.names.take(rows), *(column.take(rows) for column in columns))


def numbers(values: np.ndarray) -> Iterable[int]:
    """As Python's own, which are several times faster to work on, but not all at once."""
    parts = (values[at : at + AT_ONCE].tolist() for at in range(0, len(values), AT_ONCE))
    return chain.from_iterable(parts)
