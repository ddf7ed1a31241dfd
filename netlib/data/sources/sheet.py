"""Rows of images and labels as text, whatever kind of file or object they came from."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from netlib.base.errors import UserError
from netlib.data.formats.opening import Picture


class Embedded(NamedTuple):
    """Pictures that lie in the sheet's own file or object."""

    column: str  # of their names
    picture: Callable[[str], Picture]
    version: object  # changes with any of them


@dataclass(frozen=True)
class Sheet:
    source: Path  # paths count from its folder
    kind: str  # for the user
    header: Sequence[str]
    columns: Sequence[Sequence[str]]
    lines: Sequence[int] = ()  # of a text file or a workbook, by row
    embedded: Embedded | None = None

    @classmethod
    def of(
        cls,
        source: Path,
        kind: str,
        columns: Mapping[Any, Sequence[Any]],
        embedded: Embedded | None = None,
    ) -> Self:
        texts = [[*map(as_text, column)] for column in columns.values()]
        return cls(source, kind, [*map(str, columns)], texts, embedded=embedded)

    @classmethod
    def of_records(
        cls,
        source: Path,
        kind: str,
        records: Sequence[Mapping[str, Any]],
        embedded: Embedded | None = None,
    ) -> Self:
        keys = dict.fromkeys(key for record in records for key in record)
        return cls.of(source, kind, {key: [r.get(key) for r in records] for key in keys}, embedded)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __getitem__(self, name: str) -> Sequence[str]:
        return self.columns[self.header.index(name)] if name else [""] * len(self)

    def called(self, name: str) -> str:
        """The header that `name` means, or empty text."""
        alike = [other for other in self.header if other == name]
        alike = alike or [other for other in self.header if spelling(other) == spelling(name) != ""]
        if len(alike) > 1:
            raise UserError(f"{self.source} has two columns called {name}. Rename one.")
        return "".join(alike)

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.lines else f"row {row + 1}"


def spelling(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def as_text(value: Any) -> str:
    """A number as a spreadsheet shows it, a list as JSON, and nothing as empty text."""
    if isinstance(value, str | os.PathLike):
        return str(value).strip()
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, list | tuple | set | frozenset):
        return json.dumps([*map(as_text, value)])
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value)
    return "" if value is None or text in ("nan", "<NA>", "NaT") else text


def class_names(value: Any, names: Sequence[Any]) -> Any:
    """In place of a class's number, or a list of them. Below 0 is unlabelled.

    Always as a list, so that no comma or space in a name is taken for a separator.
    """
    if isinstance(value, int):
        return class_names([value], names) if value >= 0 else None
    if not isinstance(value, list):
        return value
    return [names[n] if isinstance(n, int) and 0 <= n < len(names) else n for n in value]
