"""A first look at the data, from names and a few headers: what a recipe goes by."""

import statistics
from dataclasses import dataclass

from netlib.data.index import Index

SAMPLE = 25


@dataclass(frozen=True)
class Outline:
    count: int  # of the images that may be trained on
    side: int  # the typical shorter side, in pixels
    grey: bool


def outline_of(index: Index) -> Outline:
    entries = index.entries
    headers = (index.pictures.header(e.name) for e in entries[:: 1 + len(entries) // SAMPLE])
    sides, greys = zip(*list(filter(None, headers)) or [(224, False)], strict=True)
    count = sum(entry.split in ("", "train") for entry in entries)
    return Outline(count, statistics.median_low(sides), all(greys))
