"""Three disjoint, stratified, seeded splits that keep copies and groups together."""

import functools
import re
from collections import Counter
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass

import xxhash

from netlib.base.errors import UserError
from netlib.data.index import Entry
from netlib.data.linked import Linked

SPLITS = ("train", "val", "test")
SPLIT_NAME = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation|ate)?)?|dev)|(?P<test>test(?:ing|1)?))"
    r"(?:[ _-]?(?:set|data|images))?",
    re.IGNORECASE,
)
SPLIT_WORDS = {"eval": "val", "evaluation": "val", "holdout": "test", "heldout": "test"}
LEAST_KEPT_SHARE = 0.25  # of a class's training images, when its near-copies are dropped

Unit = list[int]  # rows that must share a split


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
    entries: Sequence[Entry],
    digests: Sequence[Hashable],
    rule: SplitRule,
    learnt: Set[int] = frozenset(),
    strata: Sequence[str] = (),
    families: Sequence[Unit] = (),
) -> tuple[list[str], dict[int, str]]:
    """Each entry's split, and the reason for each row that must be dropped to avoid a leak.

    An earlier run trained on the `learnt` rows, so they and their groups can only be trained on.
    Each of the `strata`, which are the labels unless given, is shared out evenly. `families`
    are near-copies of each other.
    """
    splits = [entry.split or "train" for entry in entries]
    dropped = _contradictions(entries, digests, splits)
    pool, bound = [], []
    labels = strata or [entry.label for entry in entries]
    units = units_of(digests, families, [entry.group for entry in entries])
    family_of = {row: number for number, family in enumerate(families) for row in family}
    starving = _starving(units, labels, splits) if families else set()
    for unit in units:
        if not learnt.isdisjoint(unit):
            scored = (row for row in unit if splits[row] != "train")
            dropped |= dict.fromkeys(scored, "the earlier run trained on it or its group")
            bound += [row for row in unit if row not in dropped]
            continue
        if len(unit) > 1:
            ranked = sorted(unit, key=lambda row: -SPLITS.index(splits[row]))
            spared = labels[ranked[-1]] in starving and not family_of.keys().isdisjoint(unit)
            keeper = ranked[-1 if spared else 0]
            for row in unit:
                if splits[row] != splits[keeper]:
                    link = (
                        "near-copy" if family_of.get(row, -1) == family_of.get(keeper) else "group"
                    )
                    link = "copy" if digests[row] == digests[keeper] else link
                    dropped[row] = f"{link} of {entries[keeper].name} in {splits[keeper]}"
            unit = [row for row in unit if row not in dropped]
        if unit and splits[unit[0]] == "train":
            pool.append(unit)
    pool.sort(key=lambda unit: _lot(min([entries[row].name for row in unit]), rule.seed))

    free = Counter(labels[row] for unit in pool for row in unit)
    in_train = Counter(labels[row] for row in bound)
    shares = {"test": rule.test_fraction, "val": rule.val_fraction}
    needed = [split for split in shares if split not in splits]
    if rule.fold and not needed:
        raise UserError("--fold has nothing to rotate: the data gives both val and test splits.")
    for split in needed:
        if rule.fold and split == needed[0]:
            taken = _fold(pool, labels, *rule.fold)
        else:
            quotas = _quotas(free + in_train, shares[split], rule.seed)
            for label in in_train if split != needed[-1] else ():  # leave some for the other split
                fair = round(free[label] * shares[split] / sum(shares.values()))
                quotas[label] = min(quotas[label], fair)
            taken = _take(pool, labels, quotas, in_train)
        for unit in taken:
            for row in unit:
                splits[row] = split
        pool = [unit for unit in pool if splits[unit[0]] == "train"]
    return splits, dropped


def _starving(units: Sequence[Unit], labels: Sequence[str], splits: Sequence[str]) -> set[str]:
    """Classes that would have little to train on if copies left the training side."""
    given, kept = Counter[str](), Counter[str]()
    for unit in units:
        trained = [labels[row] for row in unit if splits[row] == "train"]
        given.update(trained)
        kept.update(trained if len(trained) == len(unit) else ())
    return {label for label, count in given.items() if kept[label] < LEAST_KEPT_SHARE * count}


def _lot(name: str, seed: int) -> int:
    """A random draw that depends on the name alone, not on its place in any listing."""
    return xxhash.xxh3_64_intdigest(name.encode(errors="surrogateescape"), seed)


def _contradictions(
    entries: Sequence[Entry], digests: Sequence[Hashable], splits: Sequence[str]
) -> dict[int, str]:
    first_label: dict[Hashable, str] = {}
    disputed = {
        value
        for entry, value in zip(entries, digests, strict=True)
        if first_label.setdefault(value, entry.label) != entry.label
    }
    return {
        row: "copy of an image with another label"
        for row, value in enumerate(digests)
        if value in disputed and splits[row] == "train"
    }


def units_of(
    digests: Sequence[Hashable], families: Sequence[Unit], groups: Sequence[str] = ()
) -> list[Unit]:
    """Rows linked, through any chain, by the same pixels, the same group or the same family."""
    linked = Linked(len(digests))
    for links in (digests, groups):
        first: dict[Hashable, int] = {}
        for row, link in enumerate(links):
            if link != "" and first.setdefault(link, row) != row:
                linked.join(row, first[link])
    for family in families:
        for row in family:
            linked.join(row, family[0])
    return linked.sets()


def _quotas(sizes: Counter[str], share: float, seed: int) -> dict[str, int]:
    """Images wanted per class: the total is exact, and a class of three or more gives one."""
    exact = {label: size * share for label, size in sizes.items()}
    quotas = {label: max(int(exact[label]), int(size >= 3)) for label, size in sizes.items()}
    owed = sorted(sizes, key=lambda label: (quotas[label] - exact[label], _lot(label, seed)))
    for label in owed[: max(0, round(sum(exact.values())) - sum(quotas.values()))]:
        quotas[label] += 1
    return quotas


def _take(
    pool: list[Unit], labels: Sequence[str], quotas: dict[str, int], in_train: Counter[str]
) -> list[Unit]:
    """Units that bring the classes nearer their quotas and leave each something to train on."""
    left = in_train + Counter(labels[row] for unit in pool for row in unit)
    taken: list[Unit] = []
    too_big: list[Unit] = []
    for unit in pool:
        if not any(quotas[labels[row]] for row in unit) and taken:
            continue
        counts = Counter(labels[row] for row in unit).items()
        if any(left[label] <= count for label, count in counts):
            continue
        if sum(count * (2 * quotas[label] - count) for label, count in counts) <= 0:
            too_big.append(unit)
            continue
        taken.append(unit)
        for label, count in counts:
            quotas[label] -= count
            left[label] -= count
    # Where groups outsize a class's quota, its smallest still beats never scoring the class.
    scored = {labels[row] for unit in taken for row in unit}
    for unit in sorted(too_big, key=len):
        counts = Counter(labels[row] for row in unit).items()
        wanted = any(label not in scored and quotas[label] > 0 for label, _ in counts)
        if (wanted or not taken) and all(left[label] > count for label, count in counts):
            taken.append(unit)
            scored.update(label for label, _ in counts)
            left.subtract(dict(counts))
    return taken


def _fold(pool: list[Unit], labels: Sequence[str], fold: int, folds: int) -> list[Unit]:
    """Deal units, largest first, to the fold with the fewest of their classes."""
    if folds > len(pool):
        raise UserError(
            f"--fold {fold}/{folds} needs {folds} images or groups; there are {len(pool)}."
        )
    held: list[Counter[str]] = [Counter() for _ in range(folds)]
    totals = [0] * folds
    taken = []
    for unit in sorted(pool, key=len, reverse=True):
        classes = [labels[row] for row in unit]
        at = min(range(folds), key=lambda k: (sum(held[k][c] for c in classes), totals[k]))
        held[at].update(classes)
        totals[at] += len(unit)
        if at == fold - 1:
            taken.append(unit)
    return taken
