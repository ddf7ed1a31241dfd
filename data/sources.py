"""From what `--data` says to an index, and a first look at it for the recipe."""

import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from data.archives import is_archive, unpacked
from data.decode import peek
from data.errors import UserError, nearest_hint
from data.index import Index
from data.layouts import ACCEPTED, index_folder
from data.named import DATASETS, Place
from data.observer import Observer
from data.table import Columns, index_table, is_table

SKEW = 2  # the largest class has at least this many times the images of the smallest
SIDE_SAMPLE = 25


@dataclass(frozen=True)
class Outline:
    """What a recipe needs to know, read from names and a few headers."""

    count: int
    side: int  # the typical shorter side, in pixels
    grey: bool
    skewed: bool


def index_of(
    data: str, data_dir: Path, cache_dir: Path, columns: Columns, observer: Observer
) -> Index:
    if data in DATASETS:
        return DATASETS[data](Place(data_dir / data, cache_dir, observer))
    path = Path(data).expanduser().absolute()
    if not path.exists():
        hint = "" if "/" in data else f" {nearest_hint(data, DATASETS)}"
        raise UserError(f"--data {data} is neither a known dataset nor a path that exists.{hint}")
    if is_archive(path):
        path = unpacked(path, cache_dir, observer)
    if path.is_dir():
        return index_folder(path, columns, observer)
    if is_table(path) or path.suffix.lower() == ".txt":
        return index_table(path, columns, observer)
    raise UserError(f"{path} is not a folder, a CSV file, a zip or a tar. {ACCEPTED}")


def outline_of(index: Index) -> Outline:
    labels = [entry.label for entry in index.entries if entry.split in ("", "train")]
    count = len(index.entries)
    if index.packed:
        side, grey = index.packed.side, True
    else:
        sample = map(index.path, range(0, count, 1 + count // SIDE_SAMPLE))
        sides, greys = zip(*list(filter(None, map(peek, sample))) or [(224, False)], strict=True)
        side, grey = statistics.median_low(sides), all(greys)
    return Outline(len(labels), side, grey, is_skewed(labels))


def is_skewed(labels: Iterable[object]) -> bool:
    sizes = Counter(labels).values()
    return max(sizes, default=0) >= SKEW * min(sizes, default=1)
