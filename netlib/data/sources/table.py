"""CSV files of paths and labels, as people save them."""

import csv
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import webencodings

from netlib.base.cells import plain
from netlib.base.errors import UserError, first_few
from netlib.base.observer import Observer
from netlib.data.decode import SUFFIXES
from netlib.data.index import Entry, Index
from netlib.data.pictures import Files
from netlib.data.sources.walk import file_names
from netlib.data.split import split_named

# Header spellings, the likeliest first, in lower case without spaces or punctuation.
HEADERS = {
    "path": "path filepath imagepath imgpath filename file imagefile imagename imgname fname "
    "filepaths filenames image images img photo picture imageid imgid id name",
    "label": "label labels class classname category labelname target species breed classid tag y",
    "split": "split set subset partition dataset",
    "group": "group groupid patient patientid subject subjectid",
}
DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 20


@dataclass(frozen=True)
class Columns:
    """Header names that the user gave. An empty one is recognised from the usual spellings."""

    path: str = ""
    label: str = ""
    split: str = ""
    group: str = ""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Columns":
        return cls(**{role.name: options.get(f"{role.name}_column", "") for role in fields(cls)})


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def index_table(table: Path, columns: Columns, observer: Observer) -> Index:
    finder = _Finder(table)
    entries: set[Entry] = set()
    missing, unlabelled = [], []
    for line, row in _rows(table, columns, observer):
        split = split_named(row["split"])
        if row["split"] and not split:
            raise UserError(
                f"{table}, line {line}: the split {row['split']!r} is not train, val or test."
            )
        if not row["path"] or not row["label"]:
            unlabelled.append(str(line))
        elif name := finder.find(row["path"], line):
            label = unicodedata.normalize("NFC", row["label"])
            entries.add(Entry(name, label, split, row["group"]))
        else:
            missing.append(Entry(row["path"], row["label"], split))
    if unlabelled:
        observer.notice(f"Left out rows with no path or no label: line {first_few(unlabelled)}.")
    if not entries:
        sought = f" Not found: {first_few([row.name for row in missing])}." if missing else ""
        raise UserError(f"{table} names no labelled image in or below its folder.{sought}")
    return Index(table.parent, sorted(entries), Files(table.parent), missing)


def _rows(
    table: Path, columns: Columns, observer: Observer
) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        text, _ = webencodings.decode(table.read_bytes(), "utf-8", errors="strict")
        delimiter, header_line, header, places = _find_header(table, text, columns)
        if unused := [name for at, name in enumerate(header) if name and at not in places.values()]:
            used = ", ".join(f"{role} from {header[at]!r}" for role, at in places.items())
            observer.notice(
                f"{table.name}: {used}. Ignored {first_few(unused)}; "
                "--split-column and --group-column name others."
            )
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for raw in reader:
            cells = [plain(cell) for cell in raw]
            if reader.line_num <= header_line or not any(cells) or cells == header:
                continue
            cells += [""] * len(header)
            if any(cells[len(header) :]) or any("\n" in cells[at] for at in places.values()):
                raise UserError(
                    f"{table}, line {reader.line_num}: the cells do not match the header. "
                    f"Close every quote, and quote values that hold {delimiter!r}."
                )
            yield reader.line_num, {k: cells[places[k]] if k in places else "" for k in HEADERS}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{table}, line {line}, is not UTF-8. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise UserError(f"{table} is not a readable CSV file: {error}.") from None


def _spelling(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _find_header(
    table: Path, text: str, columns: Columns
) -> tuple[str, int, list[str], dict[str, int]]:
    """The delimiter, line, cells and column positions of the first row that names the columns."""
    named = {role: name for role, name in asdict(columns).items() if name}
    for line, content in enumerate(islice(io.StringIO(text, newline=""), HEADER_SEARCH_ROWS), 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([content], delimiter=delimiter, skipinitialspace=True), [])
            header = [plain(cell) for cell in cells]
            spelt = [_spelling(cell) for cell in header]
            claimed = {_spelling(name) for name in named.values()}
            places = {}
            for role, usual in HEADERS.items():
                free = [name for name in usual.split() if name not in claimed]
                wanted = [_spelling(named[role])] if role in named else free
                if found := next((name for name in wanted if name in spelt), None):
                    if spelt.count(found) > 1:
                        raise UserError(f"{table} has two columns called {found}. Rename one.")
                    places[role] = spelt.index(found)
            if {"path", "label", *named} <= places.keys():
                return delimiter, line, header, places
    wanted_names = ", ".join({"path": "path", "label": "label", **named}.values())
    raise UserError(
        f"{table} has no header row with the columns {wanted_names}; it starts with "
        f"{text.strip()[:60]!r}. It needs one column of paths and one of class names: "
        "head them so, or pass --path-column and --label-column."
    )


class _Finder:
    """Finds the file that a cell means, even without its folder or its extension."""

    def __init__(self, table: Path) -> None:
        self._table = table

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in file_names(self._table.parent):
            stem, suffix = os.path.splitext(_folded(name).rpartition("/")[2])
            if suffix in SUFFIXES:
                names[stem].append(name)
        return names

    def find(self, cell: str, line: int) -> str | None:
        name = os.path.normpath(os.path.expanduser(cell.replace("\\", "/")))
        if os.path.isfile(os.path.join(self._table.parent, name)):
            return name
        stem, suffix = os.path.splitext(_folded(name))
        if suffix not in SUFFIXES:
            stem, suffix = stem + suffix, ""

        def matches(candidate: str) -> bool:
            other, other_suffix = os.path.splitext(f"/{_folded(candidate)}")
            # A path from another machine ends with ours; a bare name is the end of ours.
            foreign = re.match(r"/|[a-z]:/", stem) and stem.endswith(other)
            return suffix in ("", other_suffix) and bool(foreign or other.endswith(f"/{stem}"))

        found = list(filter(matches, self._by_stem.get(stem.rpartition("/")[2], [])))
        # Kaggle's train.csv names the files in train/, and test/ reuses the same names.
        beside = [name for name in found if name.startswith(self._table.stem)]
        if len(found) > 1 and len(beside) != 1:
            raise UserError(f"{self._table}, line {line}: {cell} could be {first_few(found)}.")
        return next(iter(beside or found), None)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
