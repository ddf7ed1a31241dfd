"""CSV files, plain lists, workbooks and JSON, as people save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import webencodings

from netlib.base.cells import plain
from netlib.base.errors import UserError
from netlib.data.formats.opening import SUFFIXES
from netlib.data.sources.columns import NoLabels, header_rank
from netlib.data.sources.reading import Reading
from netlib.data.sources.sheet import Sheet, as_text

DELIMITERS = ",;\t| "
HEADER_SEARCH_ROWS = 20
EXTENSION = "|".join(map(re.escape, SUFFIXES))
IMAGE_NAME = re.compile(rf".+(?:{EXTENSION})", re.IGNORECASE)
NAME_THEN_REST = re.compile(rf"(.+?(?:{EXTENSION}))\s+(.+)", re.IGNORECASE)

Rows = Iterable[tuple[int, list[str]]]  # each with its line
Exists = Callable[[str], bool]  # whether a cell names an image


def delimited_sheet(path: Path, reading: Reading, exists: Exists) -> Sheet:
    text = _text(path)

    def promise(delimiter: str) -> tuple[int, int, int]:
        lines = islice(io.StringIO(text, newline=""), HEADER_SEARCH_ROWS)
        rows = [cells for line in lines for _, cells in _split(line, delimiter) if len(cells) > 1]
        names = sum(any(map(IMAGE_NAME.fullmatch, cells)) for cells in rows)
        return max((header_rank(cells, reading) for cells in rows), default=0), names, len(rows)

    try:
        delimiter = max(DELIMITERS, key=promise)
        return _from_rows(path, "a table", _split(text, delimiter), reading, exists)
    except csv.Error as error:
        raise UserError(f"{path} is not a readable CSV file: {error}.") from None


def workbook_sheet(path: Path, reading: Reading, exists: Exists) -> Sheet:
    from python_calamine import CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        merges = path.suffix.lower() != ".ods"  # where the library cannot see them
        pages = (
            book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names
        )
        grids = {page.name: _grid(page, merges) for page in pages}
    except BaseException as error:  # its panics are no Exception
        if isinstance(error, KeyboardInterrupt):
            raise
        raise UserError(f"{path} is damaged, locked or not a workbook: {error}") from None
    listing = [
        name
        for name, grid in grids.items()
        if any(any(map(exists, filter(None, row))) for row in grid[:HEADER_SEARCH_ROWS])
    ]
    headed = [
        name
        for name in listing
        if any(header_rank(row, reading) for row in grids[name][:HEADER_SEARCH_ROWS])
    ]
    if len(chosen := headed or listing or list(grids)[:1]) > 1:
        raise UserError(
            f"{path} lists images on several sheets ({', '.join(chosen)}). Save the one that you "
            "mean as a file of its own, or each split's as train.csv, val.csv and test.csv."
        )
    grid = grids[chosen[0]] if chosen else []
    return _from_rows(path, "a workbook", enumerate(grid, 1), reading, exists)


def _grid(page: Any, merges: bool) -> list[list[str]]:
    """A cell that is merged over several rows speaks for them all."""
    grid = [[*map(as_text, row)] for row in page.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in page.merged_cell_ranges if merges else ():
        for row in grid[top + 1 : bottom + 1]:
            row[left] = grid[top][left]
    return grid


def json_sheet(path: Path, reading: Reading, exists: Exists) -> Sheet:
    """A list of records, or one on each line."""
    text, line = _text(path), 0
    try:
        if path.suffix.lower() == ".json" and not re.match(r"\s*{.*}\s*\n\s*{", text):
            records = _as_records(json.loads(text))
        else:
            records = []
            for line, content in enumerate(text.split("\n")):  # noqa: B007
                records += [json.loads(content)] if content.strip() else []
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1)
        raise UserError(f"{path}, line {line}, is not valid JSON.") from None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise NoLabels(f"{path} is not a list of records, each with an image and its label.")
    if not any(isinstance(task.get("data"), dict) and "annotations" in task for task in records):
        return Sheet.of_records(path, "JSON records", records)
    try:
        rows = [row for task in records for row in _label_studio_rows(task)]
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or is not an export of Label Studio.") from None
    return Sheet.of_records(path, "Label Studio's export", rows)


def _as_records(content: Any) -> Any:
    """From pandas's columns of rows, or from a label for each file's name."""
    if not isinstance(content, dict) or not content:
        return content
    if all(map(IMAGE_NAME.fullmatch, content)):
        return [
            {"path": k} | (v if isinstance(v, dict) else {"label": v}) for k, v in content.items()
        ]
    if not all(isinstance(column, dict) for column in content.values()):
        return content
    rows = next(iter(content.values()))
    return [{name: column.get(row) for name, column in content.items()} for row in rows]


def _label_studio_rows(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each annotation, as in its CSV."""
    annotations = [each for each in task["annotations"] if not each.get("was_cancelled")]
    for annotation in (
        [each for each in annotations if each.get("ground_truth")] or annotations or [{}]
    ):
        results = (
            result
            for result in annotation.get("result", ())
            if "choices" in result.get("value", ())
        )
        yield task["data"] | {r.get("from_name", "choice"): r["value"]["choices"] for r in results}


def _text(path: Path) -> str:
    try:
        return str(webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0])
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}, is not UTF-8. Save it as CSV UTF-8.") from None


def _split(text: str, delimiter: str) -> Rows:
    lines = io.StringIO(text, newline="")
    if delimiter == " ":
        rows = [*map(_words, lines)]
        if len({len(cells) for cells in rows if cells}) > 1:  # any number of classes after a path
            rows = [
                [r[0], json.dumps(r[1:])] if r and IMAGE_NAME.fullmatch(r[0]) else r for r in rows
            ]
        return enumerate(rows, 1)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, [*map(plain, cells)]) for cells in reader)


def _words(line: str) -> list[str]:
    """A path and a class's name may hold spaces. Numbers are columns of their own."""
    if not (match := NAME_THEN_REST.fullmatch(line.strip())):
        return line.split()
    return [match[1], *(match[2].split() if re.fullmatch(r"[-\d.\s]+", match[2]) else [match[2]])]


def _from_rows(path: Path, kind: str, rows: Rows, reading: Reading, exists: Exists) -> Sheet:
    filled = [(line, cells) for line, cells in rows if any(cells)]
    if not filled:
        raise NoLabels(f"{path} is empty.")
    ranks = [header_rank(cells, reading) for _, cells in filled[:HEADER_SEARCH_ROWS]]
    start = ranks.index(max(ranks))
    header = filled[start][1]
    first = filled[0][1]
    if max(ranks) < 2 and (
        any(map(IMAGE_NAME.fullmatch, first)) or (not ranks[0] and exists(first[0]))
    ):
        start, header = -1, [str(number) for number in range(1, len(first) + 1)]
        kind += " without a header"
    body = [(line, cells) for line, cells in filled[start + 1 :] if cells != header]
    width = len(header)
    for line, cells in body:
        # An open quote swallows the lines after it. A remark may have line breaks of its own.
        swallowed = any("\n" in cell and len(cells) < width for cell in cells)
        if any(cells[width:]) or swallowed:
            raise mismatch(path, f"line {line}")
        cells += [""] * (width - len(cells))
    columns = [[cells[at] for _, cells in body] for at in range(width)]
    return Sheet(path, kind, header, columns, [line for line, _ in body])


def mismatch(path: Path, place: str) -> UserError:
    return UserError(
        f"{path}, {place}: the cells do not match the header. "
        "Close every quote, and quote values that hold the separator."
    )
