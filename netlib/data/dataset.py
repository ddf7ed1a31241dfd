"""An index and its decoded images, cleaned and split: all that training sees of the data."""

import re
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xxhash

from netlib.base.errors import UserError, counted, first_few
from netlib.base.files import digest
from netlib.base.observer import Observer
from netlib.data.copies.families import Copies
from netlib.data.index import MOST_LOST_SHARE, Index, Skipped
from netlib.data.order import first_of_each_class
from netlib.data.split import SPLITS, TRAIN, SplitRule, assign_splits, units_of
from netlib.data.store import ImageStore

STATISTICS_PIXELS = 4_000_000


@dataclass(frozen=True)
class Dataset:
    images: ImageStore
    classes: list[str]
    labels: np.ndarray  # by row of the index: a position in `classes`, or 0 or 1 for each class
    rows: dict[str, np.ndarray]  # of the index, by split, in order
    skipped: list[Skipped]  # missing, unreadable, or of a class that is absent from train
    duplicates: list[Skipped]  # dropped to prevent a leak or a contradiction
    copies: Copies

    @property
    def index(self) -> Index:
        return self.images.index

    @cached_property
    def kinds(self) -> np.ndarray:
        """A number by row, for its class. An image with several is known by the rarest."""
        return self.index.kinds().codes if self.index.multi_label else self.labels

    def split_of(self, row: int) -> str:
        """Empty for a row that is left out."""
        places = ((split, rows, rows.searchsorted(row)) for split, rows in self.rows.items())
        return next((split for split, rows, at in places if row in rows[at : at + 1]), "")

    def sample(self, count: int) -> "Dataset":
        """About `count` images of each split, with every class among them."""
        rows = {
            split: np.union1d(
                rows[:: 1 + len(rows) // (count + 1)], first_of_each_class(rows, self.kinds, 2)
            )
            for split, rows in self.rows.items()
        }
        return replace(self, rows=rows)

    def fingerprint(self, split: str) -> str:
        """Of the split's pixels and labels in order, wherever its files lie."""
        rows = self.rows[split]
        labelled = np.append(self.images.digests[rows], self.labels[rows].astype(np.uint64))
        return digest(self.classes, xxhash.xxh3_128_hexdigest(labelled.data))

    def roll_call(self, split: str) -> str:
        """Of the split's names, labels and file sizes: the same at every image size."""
        entries, size = self.index.columns.take(self.rows[split]), self.index.pictures.stored_bytes
        return digest([(entry.name, entry.label, size(entry.name)) for entry in entries])

    def mean_and_deviation(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Per channel, from 0 to 1, over an even sample of the training images."""
        train, shape = self.rows["train"], self.images.shape
        sample = train[:: 1 + len(train) * shape.size**2 // STATISTICS_PIXELS]
        pixels, levels = self.images.pixels[sample], np.arange(256) / 255
        means, deviations = [], []
        for channel in range(shape.channels):
            counts = np.bincount(pixels[..., channel].ravel(), minlength=256)
            means.append(round(float(np.average(levels, weights=counts)), 4))
            variance = np.average((levels - means[-1]) ** 2, weights=counts)
            deviations.append(max(0.01, round(float(variance**0.5), 4)))
        return tuple(means), tuple(deviations)


def readable_rows(images: ImageStore, observer: Observer) -> tuple[np.ndarray, list[Skipped]]:
    """The rows that decoded, and the files left out. Refuses data that is mostly broken."""
    index = images.index
    skipped = [
        *(Skipped(entry.name, "no such file") for entry in index.missing),
        *(Skipped(index.path(r), why) for r, why in images.unreadable.items()),
    ]
    total = len(index.entries) + len(index.missing)
    summary = f"{len(skipped)} of {total} files are missing or unreadable: {_examples(skipped)}"
    if len(skipped) == total:
        raise UserError(f"{summary}.")
    if len(skipped) > MOST_LOST_SHARE * total and not index.lenient:
        advice = f"add --skip-missing to go on with the other {total - len(skipped):,}"
        raise UserError(
            f"{summary}. The limit is {MOST_LOST_SHARE:.0%}: restore them, or {advice}."
        )
    if skipped:
        observer.notice(f"{summary}. They are left out.")
    return np.delete(np.arange(len(index.entries)), [*images.unreadable]), skipped


def label_rows(
    index: Index, rows: np.ndarray, classes: Sequence[str], observer: Observer
) -> tuple[np.ndarray, np.ndarray, list[Skipped]]:
    """Match labels to `classes` by name. Also gives the rows that can be used, and the others."""
    positions = {name: position for position, name in enumerate(classes)}
    if index.multi_label:
        return _indicators(index, rows, positions, observer), rows, []
    labels, given = np.full(len(index.entries), -1), index.columns.labels
    labels[rows] = np.array([positions.get(text, -1) for text in given.texts])[given.codes[rows]]
    strangers = [(row, given[row]) for row in rows[labels[rows] < 0]]
    if strangers:
        names = first_few(sorted({label for _, label in strangers}))
        observer.notice(
            f"Left out {counted(len(strangers), 'image')} of classes absent from train: {names}"
        )
    reason = "class {} is absent from train"
    skipped = [Skipped(index.path(row), reason.format(label)) for row, label in strangers]
    return labels, np.flatnonzero(labels >= 0), skipped


def _indicators(
    index: Index, rows: np.ndarray, positions: dict[str, int], observer: Observer
) -> np.ndarray:
    given = index.columns.labels.take(rows)
    kinds, strangers = np.zeros((len(given.texts), len(positions)), np.uint8), set()
    for code, label in enumerate(given.texts):
        for name in index.classes_of(label):
            if name in positions:
                kinds[code, positions[name]] = 1
            else:
                strangers.add(name)
    if strangers:
        observer.notice(f"Not scored, as absent from train: {first_few(sorted(strangers))}")
    labels = np.zeros((len(index.entries), len(positions)), np.uint8)
    labels[rows] = kinds[given.codes]
    return labels


def split_dataset(
    images: ImageStore,
    rule: SplitRule,
    observer: Observer,
    learnt: np.ndarray | None = None,
    copies: Copies | None = None,
    excluded: Set[int] = frozenset(),
    scored: bool = True,
) -> Dataset:
    """`learnt` says of each row whether an earlier run trained on it.

    Unless the data is to be `scored`, val and test may be empty.
    """
    index, copies = images.index, copies or Copies()
    rows, skipped = readable_rows(images, observer)
    named = np.isin(rows, [*excluded])
    skipped += [Skipped(index.path(row), "named in --exclude") for row in rows[named]]
    rows = rows[~named]
    kept, known = index.only(rows), np.zeros(len(rows), bool) if learnt is None else learnt[rows]
    if known.any():
        observer.notice(
            f"The earlier run trained on {known.sum():,} of the images; none is scored."
        )
    if families := copies.among(rows):
        observer.notice(
            f"{sum(map(len, families)):,} images are near-copies, in "
            f"{counted(len(families), 'group')}. Each group stays in one split."
        )
    splits, dropped = assign_splits(
        kept.columns, images.digests[rows], rule, known, kept.kinds(), families
    )
    duplicates = [Skipped(index.path(rows[at]), why) for at, why in sorted(dropped.items())]
    if duplicates:
        observer.notice(
            f"Dropped {counted(len(duplicates), 'image')} to avoid leaks: {_examples(duplicates)}"
        )
    lost = {SPLITS[splits[at]] for at in dropped}
    rows, splits = (np.delete(values, [*dropped]) for values in (rows, splits))

    trained = index.columns.labels.take(rows[splits == TRAIN]).texts
    classes = sorted(index.classes_in(trained), key=_natural)
    if len(classes) < 2:
        found = f"only {classes[0]}" if classes else "none"
        raise UserError(f"Training needs two classes or more, and {index.root} has {found}.")
    if alike := _look_alikes(classes):
        observer.notice(f"Treated as different classes, though spelt alike: {first_few(alike)}")
    labels, used, strangers = label_rows(index, rows, classes, observer)
    places = splits[rows.searchsorted(used)]
    by_split = {split: used[places == place] for place, split in enumerate(SPLITS)}
    for split, members in by_split.items() if scored else ():
        if not len(members) and known.any():
            raise UserError(
                f"No image is left for the {split} split: the earlier run trained on too many of "
                "them. Add new images, or those that it was validated and tested on."
            )
        if not len(members) and split in lost:
            raise UserError(
                f"No image is left for the {split} split: each is a copy of one in another split. "
                "netlib audit shows them. Give it other images, or let netlib carve it."
            )
        if not len(members):
            raise UserError(
                f"No image is left for the {split} split. It needs a class that is also in train; "
                "carving it needs a class with three different images, or three groups."
            )
    tested = index.classes_in(index.columns.labels.take(by_split["test"]).texts)
    if scored and (untested := [name for name in classes if name not in tested]):
        observer.notice(f"The test split has no image of: {first_few(untested)}")
    return Dataset(images, classes, labels, by_split, skipped + strangers, duplicates, copies)


def groups_among(images: ImageStore, copies: Copies, rows: np.ndarray) -> np.ndarray:
    """For each row, the position of the first that is its copy or shares its group."""
    firsts, groups = np.arange(len(rows)), images.index.columns.groups.take(rows)
    for unit in units_of(images.digests[rows], copies.among(rows), groups):
        firsts[unit] = unit[0]
    return firsts


def _look_alikes(classes: Sequence[str]) -> list[str]:
    """Such as cat and Cat, or 1 and 1.0. They are not merged: a and A may be two letters."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[re.sub(r"[\s_]+|\.0+$", "", name.casefold())].append(name)
    return [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]


def _natural(name: str) -> tuple[list[str], str]:
    """Sorts obj2 before obj10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name


def _examples(files: Sequence[Skipped]) -> str:
    return first_few([f"{path} ({reason})" for path, reason in files])
