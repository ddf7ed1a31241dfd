"""CSV cells that a spreadsheet takes as text, and the way back."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

from netlib.base.errors import damaged
from netlib.base.files import atomic

FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write a CSV in which no cell can run as a spreadsheet formula."""
    with (
        atomic(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        for part in batched(rows, 256):
            starts = {cell[:1] for row in part for cell in row}  # far quicker than the pattern
            if starts.isdisjoint("'=+-@\t\r"):
                writer.writerows(part)
            else:
                writer.writerows(["'" + c if FORMULA.match(c) else c for c in row] for row in part)


def read_table(path: Path, *columns: str) -> Iterator[list[str]]:
    """Those columns of each row that `write_table` wrote."""
    try:
        with path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
            for row in csv.DictReader(file):
                yield [plain(row[name]) for name in columns]
    except (KeyError, AttributeError, csv.Error):
        raise damaged(path) from None


def plain(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
