"""From label cells to each row's classes: one, or any number."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from netlib.base.errors import UserError, first_few
from netlib.data.sources.reading import typed

Classes = tuple[str, ...] | None  # of one row; None if it is unlabelled

YES, NO = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no", "")
SEPARATORS = "|;, "
AUTO, WHOLE, ROWS = "auto", "none", "rows"  # as --label-separator
QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
FRACTION = re.compile(r"\s*0?\.\d+(e-\d+)?")
UNLABELLED = "Unlabeled"  # Roboflow's column for images that nobody has looked at


def is_indicator(cells: Sequence[str]) -> bool:
    """Whether they are 0 and 1, or -1 and 1. Beside 0, a -1 means "unsure"."""
    values = {cell.lower() for cell in set(cells)}
    return values <= {*YES, *NO} or values <= {*YES, "-1", "-1.0"}


def classes_by_row(columns: Mapping[str, Sequence[str]], separator: str) -> list[Classes]:
    if len(columns) == 1:
        (cells,) = columns.values()
        parsed = _parsed(set(cells) - {""}, separator)
        return [parsed.get(cell) for cell in cells]
    if others := [name for name, cells in columns.items() if not is_indicator(cells)]:
        values = sorted(set(columns[others[0]]))
        raise UserError(
            f"Several label columns must each hold 0 or 1, and {others[0]!r} holds "
            f"{first_few(values, 5)}. Name one column, or only those of 0 and 1."
        )
    rows = list(zip(*columns.values(), strict=True))
    parsed_rows: dict[tuple[str, ...], Classes] = {}
    for row in set(rows):
        names = [name for name, cell in zip(columns, row, strict=True) if cell.lower() in YES]
        parsed_rows[row] = _tidy(names) if any(row) and names != [UNLABELLED] else None
    return [parsed_rows[row] for row in rows]


def listed(cell: str) -> list[str] | None:
    """The items of a list as Python, NumPy, JSON or Label Studio write it."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        if quoted := QUOTED.findall(cell):
            return [(single or double).replace("\\'", "'") for single, double in quoted]
        return re.split("," if "," in cell else " ", cell[1:-1]) if cell[0] == "[" else None
    items: Any = value.get("choices") if isinstance(value, dict) else value
    flat = isinstance(items, list) and not any(isinstance(item, list | dict) for item in items)
    return [*map(str, items)] if flat else None


def _parsed(cells: set[str], separator: str) -> Mapping[str, Classes]:
    lists = {cell: items for cell in cells if (items := listed(cell)) is not None}
    if separator in (WHOLE, ROWS):
        declared = {cell: items for cell, items in lists.items() if cell == json.dumps(items[:1])}
        return {cell: _tidy(declared.get(cell) or [cell]) for cell in cells}
    for cell, items in sorted(lists.items()):
        if items[1:] and all(map(FRACTION.fullmatch, items)):
            raise UserError(f"The label {cell} holds chances. netlib takes classes, or 0 and 1.")
    if len(lists) < len(cells):  # among plain names, [not sure] is one too
        lists = {cell: items for cell, items in lists.items() if QUOTED.search(cell) or not items}
    elif _are_indicators([*lists.values()]):
        return {
            cell: tuple(str(at) for at, item in enumerate(items) if item.strip().lower() in YES)
            for cell, items in lists.items()
        }
    elif not any(QUOTED.search(cell) for cell in cells) and separator in ("", AUTO):
        _refuse_ranges(lists)
    if separator in ("", AUTO):
        separator = "" if lists else _separator(cells)
    plain = {cell: cell.split(separator) if separator else [cell] for cell in cells}
    return {cell: _tidy(items) for cell, items in (plain | lists).items()}


def _refuse_ranges(lists: Mapping[str, list[str]]) -> None:
    names = {item.strip() for items in lists.values() for item in items}
    if {*map(len, lists.values())} == {2} and len(lists) < len(names):
        raise _one_or_several(min(lists), len(lists), ",", len(names))


def _one_or_several(example: str, cells: int, separator: str, parts: int) -> UserError:
    return UserError(
        f"The label {example!r} could be one class or several. Add "
        f"{typed('label-separator', WHOLE)} for {cells} classes, one to an image, or "
        f"{typed('label-separator', separator)} for {parts}, any number to an image."
    )


def _are_indicators(lists: list[list[str]]) -> bool:
    """[0, 1, 1] is a row of a matrix, where [0, 2] names two classes."""
    items = [item.strip().rstrip(".") for items in lists for item in items]
    return len(lengths := {*map(len, lists)}) == 1 and min(lengths) > 1 and is_indicator(items)


def _separator(cells: set[str]) -> str:
    """The parts of lists turn up in other company and on their own. Those of long names do not."""
    for separator in SEPARATORS:
        parts = {cell: {part.strip() for part in cell.split(separator)} - {""} for cell in cells}
        uses = Counter(part for members in parts.values() for part in members)
        joined = {part for members in parts.values() if len(members) > 1 for part in members}
        compounds = sorted(cell for cell in cells if len(parts[cell]) > 1)
        alone = joined & cells
        if alone and separator in "|;":
            return separator
        if not joined or 2 * sum(uses[part] > 1 for part in joined) < len(joined):
            continue
        if (alone == joined and compounds[1:]) or (alone and len(cells) >= 2 * len(uses)):
            return separator
        if alone or separator != " ":
            raise _one_or_several(compounds[0], len(cells), separator, len(uses))
    return ""


def _tidy(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({unicodedata.normalize("NFC", name.strip()) for name in names} - {""}))
