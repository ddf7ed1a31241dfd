"""A first look at the data, from names and a few headers: what a recipe goes by."""

import math
import statistics
from dataclasses import dataclass

from netlib.data.decode import Header
from netlib.data.index import Index

SAMPLE = 25


@dataclass(frozen=True)
class Outline:
    count: int  # of the images that may be trained on
    side: int  # the typical shorter side, in pixels
    channels: int  # of most images; 3 where grey ones and coloured ones are mixed
    multi_label: bool = False
    least_batch: int = 1  # that gives each GPU enough

    @property
    def grey(self) -> bool:
        return self.channels == 1

    def batch(self, smallest: int, largest: int, steps: int = 50) -> int:
        """A power of two that leaves an epoch about `steps` steps."""
        usual = max(smallest, 2 ** round(math.log2(max(1, self.count / steps))))
        return max(self.least_batch, min(largest, usual))

    def epochs(self, batch: int, steps: int, fewest: int, most: int = 100) -> int:
        """Enough for about `steps` steps, so that a small dataset is not left half trained."""
        return min(most, max(fewest, round(steps * batch / max(1, self.count))))


def sampled_names(index: Index) -> list[str]:
    return index.names(range(0, len(index.entries), 1 + len(index.entries) // SAMPLE))


def outline_of(index: Index) -> Outline:
    headers = map(index.pictures.header, sampled_names(index))
    sides, bands = zip(*list(filter(None, headers)) or [Header(224, 3)], strict=True)
    usual = statistics.mode(bands)
    count = int(index.columns.splits.holds("", "train").sum())
    channels = 3 if usual == 1 and 3 in bands else usual
    return Outline(count, statistics.median_low(sides), channels, index.multi_label)
