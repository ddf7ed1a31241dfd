"""Recognising how a folder of the user's images is labelled."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from netlib.base.errors import UserError, counted, first_few
from netlib.base.observer import Observer
from netlib.data.index import Entry, Index
from netlib.data.pictures import Files
from netlib.data.sources.table import Columns, index_table, is_table
from netlib.data.sources.walk import file_names, is_image
from netlib.data.split import split_named

FLAT_NAME = re.compile(r"(.+)\.\d+\.[^.]+")
ACCEPTED = (
    "Accepted layouts: <class>/<image>; train|val|test/<class>/<image>; "
    "<class>.<n>.jpg; a CSV of paths and labels."
)


def index_folder(root: Path, columns: Columns, observer: Observer) -> Index:
    files = file_names(root)
    names = [name for name in files if is_image(root, name)]
    if not names:
        raise UserError(f"{root} holds no images. {ACCEPTED}")
    tables = [name for name in files if is_table(root / name)]
    wrapper = _common_folder(names)
    below = [name[len(wrapper) :] for name in names]
    if columns != Columns():
        if not tables:
            raise UserError(f"The --...-column options need a CSV file, and {root} holds none.")
        return _from_only_table(root, tables, below, columns, observer)
    entries = _by_split(root / wrapper, below, observer)
    if entries is None:
        return _from_only_table(root, tables, below, columns, observer)
    if len({entry.label for entry in entries}) == 1 and tables:
        return _from_only_table(root, tables, below, columns, observer)
    if tables:
        observer.notice(
            f"Labels come from folder and file names, not from {first_few(tables)}. "
            "To use a table, pass it as --data."
        )
    return Index(root / wrapper, entries, Files(root / wrapper))


def _common_folder(names: list[str]) -> str:
    """The wrapper folders above the layout. A lone class or split folder is not one."""
    parts = Path(os.path.commonpath([os.path.dirname(name) for name in names])).parts
    prefix = "".join(f"{part}/" for part in parts)
    rest = [name[len(prefix) :] for name in names]
    if parts and not split_named(parts[-1]) and all("/" not in name for name in rest):
        if not all(map(FLAT_NAME.fullmatch, rest)):
            return prefix[: -len(parts[-1]) - 1]
    return prefix


def _by_split(root: Path, names: list[str], observer: Observer) -> list[Entry] | None:
    """Entries from split folders, or from the whole folder if it has none. None if unlabelled."""
    folders: dict[str, list[str]] = defaultdict(list)
    for name in names:
        top, slash, rest = name.partition("/")
        folders[top if slash else ""].append(rest if slash else name)
    splits = {folder: split for folder in folders if (split := split_named(folder))}
    if "train" not in splits.values():
        if any("/" in name for folder in splits for name in folders[folder]):
            raise UserError(f"{root} has {first_few(list(splits))} but no train folder. {ACCEPTED}")
        return _labelled(root, "", names, "", observer)
    if others := [folder for folder in folders if folder and folder not in splits]:
        if len(splits) == 1 and _labels(folders[next(iter(splits))]) is None:
            return _labelled(root, "", names, "", observer)  # a class that is called "train"
        if any(_labels(folders[folder]) for folder in others):
            raise UserError(f"{root} mixes split folders with {first_few(others)}. {ACCEPTED}")
    entries = []
    for folder, inside in folders.items():
        split = splits.get(folder, "")
        found = _labelled(root, f"{folder}/", inside, split, observer) if split else None
        if found is not None:
            entries += found
        elif split == "train":
            return None
        else:
            observer.notice(f"Left out {len(inside)} unlabelled images in {root / folder}.")
    return _without_placeholder_test(entries, observer)


def _labelled(
    root: Path, prefix: str, names: list[str], split: str, observer: Observer
) -> list[Entry] | None:
    labels = _labels(names)
    if labels is None:
        return None
    if loose := [prefix + name for name, label in zip(names, labels, strict=True) if not label]:
        observer.notice(
            f"Left out {counted(len(loose), 'image')} with no class in {root}: {first_few(loose)}"
        )
    entries = []
    for name, label in zip(names, labels, strict=True):
        if label:
            # <class>/<split>/<image> is a split that the user gave, too.
            inner = split_named(name.split("/")[1]) if name.count("/") > 1 else ""
            entries.append(
                Entry(prefix + name, unicodedata.normalize("NFC", label), split or inner)
            )
    return entries


def _labels(names: list[str]) -> list[str] | None:
    """Each name's class, or "" for a stray. None when most have no class."""
    # Archives often double a folder, as in training_set/training_set/cats.
    top = names[0].partition("/")[0] + "/"
    if all(name.startswith(top) for name in names):
        inner = [name[len(top) :] for name in names]
        if split_named(top[:-1]) or len({name.split("/")[0] for name in inner if "/" in name}) > 1:
            return _labels(inner)
    by_folder = [name.partition("/")[0] if "/" in name else "" for name in names]
    by_name = [match[1] if (match := FLAT_NAME.fullmatch(name)) else "" for name in names]
    labels = by_folder if any(by_folder) else by_name
    return labels if 2 * sum(map(bool, labels)) > len(labels) else None


def _without_placeholder_test(entries: list[Entry], observer: Observer) -> list[Entry]:
    """Drop a test folder whose one subfolder, such as "unknown", is there only for loaders."""
    tested = {entry.label for entry in entries if entry.split == "test"}
    if len(tested) != 1 or any(e.label in tested for e in entries if e.split == "train"):
        return entries
    observer.notice(f"Left out the unlabelled test images: {tested.pop()} is not a class.")
    return [entry for entry in entries if entry.split != "test"]


def _from_only_table(
    root: Path, tables: list[str], images: list[str], columns: Columns, observer: Observer
) -> Index:
    if len(tables) == 1:
        return index_table(root / tables[0], columns, observer)
    if tables:
        raise UserError(f"{root} holds several tables ({first_few(tables)}). Pass one as --data.")
    raise UserError(f"Cannot tell the classes in {root} from {first_few(images)}. {ACCEPTED}")
