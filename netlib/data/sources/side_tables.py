"""Tables beside class folders. They may label a split, give splits and groups, or disagree."""

import contextlib
from dataclasses import replace

from netlib.base.errors import UserError, first_few
from netlib.base.observer import SILENT
from netlib.data.entries import Entry
from netlib.data.index import Index
from netlib.data.pictures import Files
from netlib.data.sources.columns import HEADERS, NoLabels, Undecided, locate, splits_in
from netlib.data.sources.contents import VAGUE
from netlib.data.sources.folder_tables import FolderTables, relative
from netlib.data.sources.layouts import Layout, stem_of
from netlib.data.sources.reading import typed
from netlib.data.sources.sheet import spelling
from netlib.data.sources.table import index_sheets, roles_of
from netlib.data.split import split_in

MOST_BYTES = 2**28  # of tables that are read although the folders give the classes


def consult(tables: FolderTables, layout: Layout) -> None:
    """Add to `layout` what the tables know."""
    _label_other_splits(tables, layout)
    root = tables.contents.root
    if sum((root / name).stat().st_size for name in tables.names) <= MOST_BYTES:
        if tables.names and not tables.reading.class_depth:
            _refuse_other_labels(tables, layout)
        _add_splits_and_groups(tables, layout)
    if unused := [name for name in tables.names if not name.endswith(VAGUE)]:
        layout.notices.append(
            f"Labels come from folder and file names, not from {first_few(unused)}. "
            "To use a table, name its --label-column."
        )


def _label_other_splits(tables: FolderTables, layout: Layout) -> None:
    """As in Tiny ImageNet: class folders for training, and a table for the rest."""
    for folder in list(layout.unlabelled):
        split = split_in(folder)
        for name in [name for name in tables.names if split and split_in(name) == split]:
            try:
                how = tables.finder, tables.reading, SILENT, layout.classes
                index = index_sheets([tables.read(name)], *how)
            except (NoLabels, Undecided):
                continue
            if index.multi_label or layout.classes.isdisjoint(e.label for e in index.entries):
                continue
            entries = relative(index.entries, index.root, layout.root)
            layout.entries += [entry._replace(split=split) for entry in entries]
            found = {entry.name for entry in entries}
            rest = [n for n in layout.unlabelled.pop(folder) if f"{folder}/{n}" not in found]
            layout.unlabelled |= {folder: rest} if rest else {}
            absent = f"; {len(index.missing)} of its files are missing" * bool(index.missing)
            layout.notices.append(f"The {split} images take their labels from {name}{absent}.")
            tables.names.remove(name)
            break


def _refuse_other_labels(tables: FolderTables, layout: Layout) -> None:
    """A table that is unclear matters only where the folders may be mere parts of the images."""
    by_folders = f"--class-depth 1 for the folders' classes ({first_few(sorted(layout.classes))})"
    doubtful = len({*map(stem_of, layout.classes)}) == 1 or any(map(split_in, layout.classes))
    doubtful &= not all(name.endswith(VAGUE) for name in tables.names)
    try:
        index = tables.index
    except UserError as error:
        candidates = error.candidates if isinstance(error, Undecided) else ()
        readings = (replace(tables.reading, label_column=name) for name in candidates)
        indexes = (index_sheets(tables.sheets, tables.finder, r, SILENT) for r in readings)
        if not doubtful and not candidates:
            doubtful = any(_divides_its_folder(tables, name, layout) for name in tables.names)
        if doubtful and not isinstance(error, NoLabels):
            if not any(_same_classes(layout, index) for index in indexes):
                raise UserError(f"{error} Or add {by_folders}.") from None
        return
    if not isinstance(index.pictures, Files) or _same_classes(layout, index):
        return
    columns = roles_of(tables.sheets[0], tables.finder, tables.reading).labels
    if doubtful or _are_surely_labels(columns):
        raise UserError(
            f"The folders in {layout.root} and {tables.sheets[0].source.name} give different "
            f"labels. Add {typed('label-column', ','.join(columns))} for the table's, or "
            f"{by_folders}."
        )


def _are_surely_labels(columns: list[str]) -> bool:
    return len(columns) > 1 or spelling(columns[0]) in HEADERS["label"]


def _divides_its_folder(tables: FolderTables, name: str, layout: Layout) -> bool:
    """A folder whose own table sorts its images into classes is a dataset, not a class."""
    with contextlib.suppress(UserError):
        sheet = tables.read(name)
        if sheet.source.parent != layout.root and sheet.source.is_relative_to(layout.root):
            index = index_sheets([sheet], tables.finder, tables.reading, SILENT)
            columns = roles_of(sheet, tables.finder, tables.reading).labels
            return _are_surely_labels(columns) and not _same_classes(layout, index)
    return False


def _same_classes(layout: Layout, index: Index) -> bool:
    """Whatever each calls them."""
    by_name = {e.name: e.label for e in relative(layout.entries, layout.root, index.root)}
    pairs = {(by_name[entry.name], entry.label) for entry in index.entries if entry.name in by_name}
    return len(pairs) == len({ours for ours, _ in pairs}) == len({theirs for _, theirs in pairs})


def _add_splits_and_groups(tables: FolderTables, layout: Layout) -> None:
    """From columns, or from lists such as train.txt and test.txt."""
    splits: dict[str, set[str]] = {}
    groups, used = {}, []
    for name in tables.names:
        with contextlib.suppress(UserError):
            listed = _listed(tables, name, layout)
            for entry in listed:
                splits.setdefault(entry.name, set()).update(filter(None, [entry.split]))
                if entry.group:
                    groups[entry.name] = entry.group
            used += [name] * bool(listed)
    if any(len(named) > 1 for named in splits.values()):
        layout.notices.append(f"{first_few(used)} split the images in several ways. None is used.")
        splits = {}
    before = layout.entries
    layout.entries = [
        entry._replace(
            split=min(splits.get(entry.name) or [entry.split])
            if entry.split in ("", "train")
            else entry.split,
            group=groups.get(entry.name, ""),
        )
        for entry in before
    ]
    if layout.entries != before:
        layout.notices.append(f"Splits or groups come from {first_few(used)}.")


def _listed(tables: FolderTables, name: str, layout: Layout) -> list[Entry]:
    sheet, finder = tables.read(name), tables.finder
    roles = locate(sheet, tables.reading, lambda cell: finder.exists(cell, sheet.source))
    splits = [split or split_in(name.rpartition("/")[2]) for split in splits_in(sheet, roles.split)]
    if sheet.embedded or not (any(splits) or roles.group):
        return []
    rows = zip(finder.find(sheet, roles.path, splits), splits, sheet[roles.group], strict=True)
    entries = [Entry(found, "", split, group) for found, split, group in rows if found]
    return list(relative(entries, finder.root, layout.root))
