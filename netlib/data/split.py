"""Three disjoint, stratified, seeded splits that keep copies and groups together."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from netlib.base.errors import UserError
from netlib.data.carve import Pool, Unit, lot, quotas_of, take, take_fold
from netlib.data.entries import Column, Entries, Names
from netlib.data.linked import Linked, repeats

SPLITS = ("train", "val", "test")
TRAIN = SPLITS.index("train")
SPLIT_NAME = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation|ate)?)?|dev)|(?P<test>test(?:ing|1)?))"
    r"(?:[ _-]?(?:set|data|images))?",
    re.IGNORECASE,
)
SPLIT_WORDS = {"eval": "val", "evaluation": "val", "holdout": "test", "heldout": "test"}
LEAST_KEPT_SHARE = 0.25  # of a class's training images, when its near-copies are dropped


@dataclass(frozen=True)
class SplitRule:
    seed: int
    val_fraction: float
    test_fraction: float
    fold: tuple[int, int] | None = None  # K of N, from 1


def split_named(name: str) -> str:
    """train, val or test for any usual spelling of them, else an empty string."""
    match = SPLIT_NAME.fullmatch(name)
    return (match and match.lastgroup) or ""


def split_in(name: str) -> str:
    """The split that a table's or a shard's path speaks of, as in data/train-00001.parquet."""
    for part in reversed(name.split("/")):
        if splits := _splits_among_words(part):
            return min(splits) if len(splits) == 1 else ""
    return ""


@functools.lru_cache(4096)
def _splits_among_words(text: str) -> frozenset[str]:
    words = re.split(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", text)
    splits = (split_named(word) or SPLIT_WORDS.get(word.lower()) for word in words)
    return frozenset(filter(None, splits))


def split_of_folders(name: str) -> str:
    """The split that the folders above an image are named for, the nearest first."""
    return split_in(name.rpartition("/")[0])


def assign_splits(
    entries: Entries,
    digests: np.ndarray,
    rule: SplitRule,
    learnt: np.ndarray | None = None,
    strata: Column | None = None,
    families: Sequence[Unit] = (),
) -> tuple[np.ndarray, dict[int, str]]:
    """Each entry's place in SPLITS, and the reason for each row that is dropped to avoid a leak.

    An earlier run trained on the rows that are `learnt`, so they and their groups can only be
    trained on. Each of the `strata`, which are the labels unless given, is shared out evenly.
    `families` are near-copies of each other.
    """
    given = [SPLITS.index(split or "train") for split in entries.splits.texts]
    splits, labels = np.array(given, np.int8)[entries.splits.codes], strata or entries.labels
    units = units_of(digests, families, entries.groups)
    bound = np.zeros(len(entries), bool) if learnt is None else learnt.copy()
    for unit in units if bound.any() else ():
        bound[unit] = bound[unit].any()
    dropped = _contradictions(entries.labels, digests, splits)
    scored = np.flatnonzero(bound & (splits != TRAIN)).tolist()
    dropped |= dict.fromkeys(scored, "the earlier run trained on it or its group")
    starving = _starving(units, labels, splits) if families else set()
    units = [unit for unit in units if not bound[unit[0]]]
    dropped |= _straddling(
        units, entries, digests, splits, families, lambda r: labels[r] in starving
    )

    trained = splits == TRAIN
    trained[[*dropped]] = False
    in_train = Counter(labels.take(np.flatnonzero(trained & bound)).sizes())
    shares = {"test": rule.test_fraction, "val": rule.val_fraction}
    needed = [split for split in shares if split not in entries.splits.texts]
    if not needed:
        if rule.fold:
            raise UserError(
                "--fold has nothing to rotate: the data gives both val and test splits."
            )
        return splits, dropped
    pool = _pool(trained & ~bound, units, entries.names, labels, rule.seed)
    free = pool.sizes()
    for split in needed:
        if rule.fold and split == needed[0]:
            taken = np.array(take_fold(pool, *rule.fold), int)
        else:
            quotas = quotas_of(free + in_train, shares[split], rule.seed)
            for label in in_train if split != needed[-1] else ():  # leave some for the other split
                fair = round(free[label] * shares[split] / sum(shares.values()))
                quotas[label] = min(quotas[label], fair)
            taken = np.array(take(pool, quotas, in_train), int)
        splits[pool.rows(taken)] = SPLITS.index(split)
        pool = pool.without(taken)
    return splits, dropped


def _pool(free: np.ndarray, units: list[Unit], names: Names, labels: Column, seed: int) -> Pool:
    lots = np.fromiter(map(lot, names, repeat(seed)), np.uint64, len(free))
    parts = ([row for row in unit if free[row]] for unit in units)
    larger, leading = {unit[0]: unit for unit in parts if len(unit) > 1}, free.copy()
    for first, unit in larger.items():
        lots[first], leading[unit[1:]] = lots[min(unit, key=names.__getitem__)], False
    firsts = np.flatnonzero(leading)
    return Pool(firsts[np.argsort(lots[firsts], kind="stable")], larger, labels)


def _straddling(
    units: Sequence[Unit],
    entries: Entries,
    digests: np.ndarray,
    splits: np.ndarray,
    families: Sequence[Unit],
    starving: Callable[[int], bool],
) -> dict[int, str]:
    """Where a unit lies across given splits, it stays in the last. These rows must go."""
    family_of = {row: number for number, family in enumerate(families) for row in family}
    dropped, places = {}, splits.tolist()
    for unit in units:
        ranked = sorted(unit, key=lambda row: -places[row])
        keeper = ranked[-1 if starving(ranked[-1]) and not family_of.keys().isdisjoint(unit) else 0]
        for row in unit:
            if places[row] != places[keeper]:
                link = "near-copy" if family_of.get(row, -1) == family_of.get(keeper) else "group"
                link = "copy" if digests[row] == digests[keeper] else link
                dropped[row] = f"{link} of {entries.names[keeper]} in {SPLITS[places[keeper]]}"
    return dropped


def _starving(units: Sequence[Unit], labels: Column, splits: np.ndarray) -> set[str]:
    """Classes that would have little to train on if copies left the training side."""
    trained = splits == TRAIN
    given, clear = labels.take(np.flatnonzero(trained)).sizes(), trained.copy()
    for unit in units:
        clear[unit] = trained[unit].all()
    kept = Counter(labels.take(np.flatnonzero(clear)).sizes())
    return {label for label, count in given.items() if kept[label] < LEAST_KEPT_SHARE * count}


def _contradictions(labels: Column, digests: np.ndarray, splits: np.ndarray) -> dict[int, str]:
    rows, firsts = repeats(digests)
    disputed = digests[rows[labels.codes[rows] != labels.codes[firsts]]]
    wrong = np.flatnonzero(np.isin(digests, disputed) & (splits == TRAIN))
    return dict.fromkeys(wrong.tolist(), "copy of an image with another label")


def units_of(
    digests: np.ndarray, families: Sequence[Unit], groups: Column | None = None
) -> list[Unit]:
    """Rows linked, through any chain, by the same pixels, the same group or the same family.

    A row that is linked to none is left out.
    """
    linked, pairs = Linked(), [np.stack(repeats(digests), 1)]
    if groups:
        grouped = np.flatnonzero(~groups.holds(""))
        pairs.append(grouped[np.stack(repeats(groups.codes[grouped]), 1)])
    for row, first in np.concatenate(pairs).tolist():
        linked.join(row, first)
    for family in families:
        for row in family:
            linked.join(row, family[0])
    return linked.sets()
