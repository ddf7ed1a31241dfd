"""Taking a stratified share, or a fold, out of the rows that are free to move."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from netlib.base.errors import UserError
from netlib.data.entries import Column, numbers

Unit = list[int]  # rows that must share a split
Counts = tuple[tuple[str, int], ...]  # a unit's images, by class


def lot(name: str, seed: int) -> int:
    """A random draw that depends on the name alone, not on its place in any listing."""
    return xxhash.xxh3_64_intdigest(name.encode(errors="surrogateescape"), seed)


@dataclass(frozen=True)
class Pool:
    """Units in the order of their lots, each known by its first row. Most are only that row."""

    firsts: np.ndarray
    larger: dict[int, Unit]
    labels: Column

    def rows(self, firsts: np.ndarray | None = None) -> np.ndarray:
        firsts = self.firsts if firsts is None else firsts
        several = firsts[np.isin(firsts, np.array([*self.larger], int))].tolist()
        rest = [row for first in several for row in self.larger[first][1:]]
        return np.append(firsts, np.array(rest, int))

    def sizes(self) -> Counter[str]:
        return Counter(self.labels.take(self.rows()).sizes())

    def without(self, firsts: np.ndarray) -> "Pool":
        return Pool(self.firsts[~np.isin(self.firsts, firsts)], self.larger, self.labels)

    def __iter__(self) -> Iterator[tuple[int, Counts]]:
        alone, codes = [((text, 1),) for text in self.labels.texts], self.labels.codes
        for first, code in zip(numbers(self.firsts), numbers(codes[self.firsts]), strict=True):
            if first in self.larger:
                yield first, (*Counter(self.labels[row] for row in self.larger[first]).items(),)
            else:
                yield first, alone[code]


def quotas_of(sizes: Counter[str], share: float, seed: int) -> dict[str, int]:
    """Images wanted per class: the total is exact, and a class of three or more gives one."""
    exact = {label: size * share for label, size in sizes.items()}
    quotas = {label: max(int(exact[label]), int(size >= 3)) for label, size in sizes.items()}
    owed = sorted(sizes, key=lambda label: (quotas[label] - exact[label], lot(label, seed)))
    for label in owed[: max(0, round(sum(exact.values())) - sum(quotas.values()))]:
        quotas[label] += 1
    return quotas


def take(pool: Pool, quotas: dict[str, int], in_train: Counter[str]) -> list[int]:
    """Units that bring the classes nearer their quotas and leave each something to train on."""
    left, scored = in_train + pool.sizes(), set()
    taken: list[int] = []
    too_big: list[tuple[int, Counts]] = []
    unmet = {label for label, quota in quotas.items() if quota}
    for first, counts in pool:
        if taken and not unmet:
            break
        if taken and not any(quotas[label] for label, _ in counts):
            continue
        if any(left[label] <= count for label, count in counts):
            continue
        if sum(count * (2 * quotas[label] - count) for label, count in counts) <= 0:
            too_big.append((first, counts))
            continue
        taken.append(first)
        for label, count in counts:
            quotas[label] -= count
            left[label] -= count
            scored.add(label)
            if quotas[label] <= 0:
                unmet.discard(label)
    # Where groups outsize a class's quota, its smallest still beats never scoring the class.
    for first, counts in sorted(too_big, key=lambda unit: _size(unit[1])):
        wanted = any(label not in scored and quotas[label] > 0 for label, _ in counts)
        if (wanted or not taken) and all(left[label] > count for label, count in counts):
            taken.append(first)
            scored.update(label for label, _ in counts)
            left.subtract(dict(counts))
    return taken


def take_fold(pool: Pool, fold: int, folds: int) -> list[int]:
    """Deal units, largest first, to the fold with the fewest of their classes."""
    if folds > len(pool.firsts):
        raise UserError(
            f"--fold {fold}/{folds} needs {folds} images or groups; there are {len(pool.firsts)}."
        )
    held: list[dict[str, int]] = [defaultdict(int) for _ in range(folds)]
    totals, taken = [0] * folds, []
    for first, counts in sorted(pool, key=lambda unit: -_size(unit[1])):
        at = min(range(folds), key=lambda k: (sum(held[k][c] * n for c, n in counts), totals[k]))
        for label, count in counts:
            held[at][label] += count
        totals[at] += _size(counts)
        if at == fold - 1:
            taken.append(first)
    return taken


def _size(counts: Counts) -> int:
    return sum(count for _, count in counts)
