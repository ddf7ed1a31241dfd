"""From pairs of near-copies, and from names, to families that never grow into one lump."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from netlib.base.observer import Observer
from netlib.data.copies.pairs import similar_pairs
from netlib.data.entries import Column, Names
from netlib.data.linked import Linked, repeats
from netlib.data.store import ImageStore

ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]{8,}(?:\.\w+)?$")
SMALL_FAMILY, SMALL_SHARE = 12, 0.1  # images, and their share of all
# A larger one is a lump past these shares: its images are more likely of one kind than of one
# source, and no split could be made around it.
MOST_OF_A_CLASS, MOST_OF_ALL = 0.5, 0.25
MOST_DOUBTFUL = 200


@dataclass(frozen=True)
class Copies:
    """By row of the index."""

    families: list[list[int]] = field(default_factory=list)
    doubtful: list[list[int]] = field(default_factory=list)  # pairs left apart, most alike first

    def among(self, rows: np.ndarray) -> list[list[int]]:
        """The families of two or more of `rows`, by their positions in it."""
        held = np.flatnonzero(np.isin(rows, [row for family in self.families for row in family]))
        places = dict(zip(rows[held].tolist(), held.tolist(), strict=True))
        parts = ([places[row] for row in family if row in places] for family in self.families)
        return [part for part in parts if len(part) > 1]


def find_copies(images: ImageStore, observer: Observer) -> Copies:
    pairs, entries = similar_pairs(images, observer), images.index.columns
    links, labels = _named_alike(entries.names), entries.labels
    weak: list[list[int]] = []
    for one, other, turn in pairs.sure.tolist():
        # One class may be the mirror image of another.
        (weak if turn and labels[one] != labels[other] else links).append([one, other])
    linked = join(links, images.index.kinds(), entries.splits)
    every = (*links, *weak, *pairs.doubtful[: 10 * MOST_DOUBTFUL, :2].tolist())
    apart = ([one, other] for one, other in every if linked.leader(one) != linked.leader(other))
    doubtful = list(apart)[:MOST_DOUBTFUL]
    # Only the first of several exact copies was compared. The rest must not hang on it alone.
    related = {row for family in linked.sets() for row in family}
    for row, first in np.stack(repeats(images.digests), 1).tolist():
        if first in related:
            linked.join(row, first)
    return Copies(linked.sets(), doubtful)


def join(links: Sequence[Sequence[int]], labels: Column, splits: Column) -> Linked:
    """`links` are pairs of rows, the strongest first.

    Of a lump, only small pieces are kept, and none across the `splits` that the data gives.
    """
    whole, sizes, lumps = Linked(), labels.sizes(), set()
    total = len(labels.codes)
    small = min(SMALL_FAMILY, SMALL_SHARE * total)
    for one, other in links:
        whole.join(one, other)
    for family in whole.sets():
        if len(family) > max(2, small):
            main, count = Counter(labels[row] for row in family).most_common(1)[0]
            if count > MOST_OF_A_CLASS * sizes[main] or len(family) > MOST_OF_ALL * total:
                lumps.update(family)
    if not lumps:
        return whole
    cut = Linked()
    for one, other in links:
        if one not in lumps:
            cut.join(one, other)
        elif splits[one] == splits[other]:
            cut.join(one, other, min(small, SMALL_SHARE * sizes[labels[one]]))
    return cut


def _named_alike(names: Names) -> list[list[int]]:
    """Roboflow names each augmented copy after its source."""
    by_source = defaultdict(list)
    for row, name in enumerate(names) if re.search(rb"\.rf\.", names.letters.data) else ():
        if match := ROBOFLOW.search(name):
            by_source[match[1]].append(row)
    return [[rows[0], row] for rows in by_source.values() for row in rows[1:]]
