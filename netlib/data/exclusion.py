"""The images that a table names for leaving out, as in an audit's suspects.csv."""

import os
from collections.abc import Callable
from pathlib import Path
from unicodedata import normalize

from netlib.base.errors import UserError, counted, first_few
from netlib.base.observer import Observer
from netlib.data.index import Index
from netlib.data.sources.columns import locate
from netlib.data.sources.reading import Reading
from netlib.data.sources.table import READERS


def row_finder(index: Index) -> Callable[[str], int | None]:
    by_name = {normalize("NFC", entry.name): row for row, entry in enumerate(index.entries)}

    def row_of(cell: str) -> int | None:
        """By the end of its path, since the data may have moved, but not if its size differs."""
        parts = cell.replace("\\", "/").split("/")
        for name in (cell, *("/".join(parts[at:]) for at in range(len(parts)))):
            if (row := by_name.get(normalize("NFC", name))) is not None:
                own = index.path(row)
                there = os.path.isabs(cell) and os.path.exists(cell) and os.path.exists(own)
                return row if not there or os.path.getsize(cell) == os.path.getsize(own) else None
        return None

    return row_of


def excluded_rows(index: Index, table: Path, observer: Observer) -> set[int]:
    if not table.is_file():
        raise UserError(f"--exclude: there is no file {table}.")
    if table.suffix.lower() not in READERS:
        raise UserError(f"--exclude takes a table with a column of paths, and {table} is none.")
    row_of = row_finder(index)

    def exists(cell: str) -> bool:
        return row_of(cell) is not None

    sheet = READERS[table.suffix.lower()](table, Reading(), exists)
    cells = [*filter(None, sheet[locate(sheet, Reading(), exists).path])]
    rows = {row for row in map(row_of, cells) if row is not None}
    if unknown := [cell for cell in cells if not exists(cell)]:
        if not rows:
            raise UserError(f"None of the images in {table} is in the data: {first_few(unknown)}")
        observer.notice(f"Not in the data, though in {table}: {first_few(unknown)}")
    observer.notice(f"Left out the {counted(len(rows), 'image')} in {table}, from every split.")
    kept = index.classes_in(e.label for row, e in enumerate(index.entries) if row not in rows)
    if lost := sorted(index.classes_in(index.entries[row].label for row in rows) - kept):
        observer.notice(f"That leaves no image of: {first_few(lost)}")
    return rows
