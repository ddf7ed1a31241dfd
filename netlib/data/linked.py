"""Rows that fall into sets as they are joined in pairs."""

from collections import defaultdict


class Linked:
    """SciPy has one too, but its import alone would slow every start."""

    def __init__(self, count: int) -> None:
        self._leaders, self._sizes = list(range(count)), [1] * count

    def leader(self, row: int) -> int:
        leaders = self._leaders
        while leaders[row] != row:
            leaders[row] = leaders[leaders[row]]
            row = leaders[row]
        return row

    def join(self, one: int, other: int, most: float = float("inf")) -> None:
        """Unless that makes a set of over `most`."""
        one, other = self.leader(one), self.leader(other)
        size = self._sizes[one] + self._sizes[other]
        if one != other and size <= most:
            self._leaders[one], self._sizes[other] = other, size

    def sets(self) -> list[list[int]]:
        members = defaultdict(list)
        for row in range(len(self._leaders)):
            members[self.leader(row)].append(row)
        return list(members.values())
