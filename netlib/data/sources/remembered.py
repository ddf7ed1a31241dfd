"""A large index, kept in the cache folder: made once, and mapped by every process after that."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from netlib.base.files import atomic, building, digest, stamp, write_text
from netlib.base.observer import SILENT, Observer
from netlib.data.decode import Header
from netlib.data.entries import Column, Entries, Entry, Names
from netlib.data.index import Index
from netlib.data.outline import sampled_names
from netlib.data.pictures import Files, Packed, Pictures
from netlib.data.sources.reading import Reading
from netlib.data.sources.walk import Survey

INDEX_VERSION = 1  # raise it when the same files would give another index
FEWEST_ROWS = 10_000  # a smaller one is made again as quickly
COLUMNS = ("labels", "splits", "groups")

Reader = Callable[[Survey, Observer], Index]


@dataclass(frozen=True)
class _Unopened(Packed):
    """Opening many shards takes minutes, and a warm start needs only a few headers."""

    headers: dict[str, Any] = field(default_factory=dict)

    def header(self, name: str) -> Header | None:
        if name not in self.headers:
            return super().header(name)
        return self.headers[name] and Header(*self.headers[name])


def remembered_index(
    path: Path, reading: Reading, read: Reader, cache_dir: Path, observer: Observer, checked: bool
) -> Index:
    """What `read` gives. Unless another process has just `checked`, any changed file is noticed."""
    folder = cache_dir / "indexes" / digest(INDEX_VERSION, str(path), reading)
    survey = Survey(path if path.is_dir() else path.parent)
    reopened = functools.cache(lambda: read(Survey(survey.root), SILENT).pictures)
    if folder.exists():
        with building(folder, observer):
            index, state = _load(folder, reopened)
        if index and checked:
            vars(index)["identity"] = state["identity"]
        if index and (checked or _unchanged(index, state, path, survey)):
            for text in state["notices"]:
                observer.notice(text)
            return index

    state = {"source": str(path), "stamp": stamp(path), "notices": []}

    def noticed(text: str) -> None:
        state["notices"].append(text)
        observer.notice(text)

    index = read(survey, replace(observer, notice=noticed))
    if len(index.entries) < FEWEST_ROWS:
        return index
    with building(folder, observer):
        _save(folder, index, state | {"survey": survey.walked and survey.version})
        mapped, state = _load(folder, lambda: index.pictures)
    assert mapped is not None
    vars(mapped)["identity"] = state["identity"]
    return mapped


def _unchanged(index: Index, state: dict[str, Any], path: Path, survey: Survey) -> bool:
    # A folder's own stamp also changes with hidden files, and its survey covers the rest.
    if not path.is_dir() and [*stamp(path)] != state["stamp"]:
        return False
    if state["survey"] and survey.version != state["survey"]:
        return False
    if isinstance(index.pictures, Packed):
        vars(index)["identity"] = state["identity"]
    return index.identity == state["identity"] and _lacking(index) == state["lacking"]


def _lacking(index: Index) -> str:
    """A table may list files outside its folder, which the survey would not see arrive."""
    return digest([stamp(index.root / entry.name.replace("\0", "")) for entry in index.missing])


def _save(folder: Path, index: Index, state: dict[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "state.json").unlink(missing_ok=True)
    entries, pictures = index.columns, index.pictures
    arrays = vars(entries.names) | {name: getattr(entries, name).codes for name in COLUMNS}
    for name, values in arrays.items():  # each a new file: running jobs may have mapped the last
        with atomic(folder / f"{name}.npy") as scratch, scratch.open("wb") as file:
            np.save(file, values)
    facts = {name: getattr(index, name) for name in ("missing", "layout", "multi_label", "lenient")}
    state |= {"root": str(index.root), "facts": facts, "identity": index.identity}
    state |= {name: getattr(entries, name).texts for name in COLUMNS} | {"lacking": _lacking(index)}
    if not isinstance(pictures, Files):
        headers = {name: pictures.header(name) for name in sampled_names(index)}
        state["packed"] = {"version": index.identity, "chunk": pictures.chunk, "headers": headers}
    write_text(folder / "state.json", json.dumps(state))


def _load(folder: Path, opened: Callable[[], Pictures]) -> tuple[Index | None, dict[str, Any]]:
    def mapped(name: str) -> np.ndarray:
        return np.asarray(np.load(folder / f"{name}.npy", "r"))

    try:
        state = json.loads((folder / "state.json").read_bytes())
        columns = (Column(mapped(name), state[name]) for name in COLUMNS)
        entries = Entries(Names(mapped("letters"), mapped("spans")), *columns)
    except (OSError, ValueError, EOFError):
        return None, {}
    root, facts = Path(state["root"]), state["facts"]
    pictures: Pictures = Files(root)
    if "packed" in state:
        pictures = _Unopened(lambda name: opened().picture(name), **state["packed"])
    facts["missing"] = [*map(Entry._make, facts["missing"])]
    return Index(root, entries, pictures, **facts), state
