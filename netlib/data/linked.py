"""Rows that fall into sets as they are joined in pairs."""

from collections import defaultdict

import numpy as np


class Linked:
    """SciPy has one too, but its import alone would slow every start. A lone row costs nothing."""

    def __init__(self) -> None:
        self._leaders: dict[int, int] = {}
        self._sizes: dict[int, int] = {}

    def leader(self, row: int) -> int:
        leaders = self._leaders
        while (above := leaders.get(row, row)) != row:
            leaders[row] = row = leaders.get(above, above)
        return row

    def join(self, one: int, other: int, most: float = float("inf")) -> None:
        """Unless that makes a set of over `most`."""
        one, other = self.leader(one), self.leader(other)
        size = self._sizes.get(one, 1) + self._sizes.get(other, 1)
        if one != other and size <= most:
            self._leaders[one], self._sizes[other] = other, size

    def sets(self) -> list[list[int]]:
        """Those of two rows or more, all in order."""
        members = defaultdict(list)
        for row in sorted({*self._leaders, *self._sizes}):
            members[self.leader(row)].append(row)
        return list(members.values())


def repeats(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose value has come before, and for each the row where it came first."""
    ordered = np.sort(values)  # many times faster than ranking them all
    rows = np.flatnonzero(np.isin(values, ordered[1:][ordered[1:] == ordered[:-1]]))
    _, places, kinds = np.unique(values[rows], return_index=True, return_inverse=True)
    firsts = rows[places[kinds]]
    return rows[rows != firsts], firsts[rows != firsts]
