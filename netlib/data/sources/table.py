"""From sheets to an index: one table, a table for each split, or the parts of a packed dataset."""

import os
from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

from netlib.base.errors import UserError, counted, first_few
from netlib.base.observer import Observer
from netlib.data.entries import Entry
from netlib.data.index import LABEL_SEPARATOR, Index
from netlib.data.pictures import Files, Packed
from netlib.data.sources.columns import NoLabels, Roles, find_roles, splits_in
from netlib.data.sources.finder import Finder
from netlib.data.sources.labels import ROWS, WHOLE, Classes, classes_by_row, is_indicator
from netlib.data.sources.parquet import parquet_sheet
from netlib.data.sources.reading import DELIMITED, RECORDS, WORKBOOKS, Reading
from netlib.data.sources.shards import shard_sheet
from netlib.data.sources.sheet import Sheet
from netlib.data.sources.text_tables import delimited_sheet, json_sheet, mismatch, workbook_sheet
from netlib.data.split import split_in, split_of_folders

READERS = {
    **dict.fromkeys(DELIMITED, delimited_sheet),
    **dict.fromkeys(WORKBOOKS, workbook_sheet),
    **dict.fromkeys(RECORDS, json_sheet),
}
MOST_DISPUTED_SHARE = 0.05  # of the images: up to here, rows that disagree are slips


def read_sheet(path: Path, finder: Finder, reading: Reading) -> Sheet:
    name, suffix = os.path.relpath(path, finder.root), path.suffix.lower()
    if suffix == ".parquet":
        return parquet_sheet(path, name, reading)
    if suffix == ".tar":
        return shard_sheet(path, name)
    return READERS[suffix](path, reading, lambda cell: finder.exists(cell, path))


def roles_of(
    sheet: Sheet, finder: Finder, reading: Reading, classes: Set[str] = frozenset()
) -> Roles:
    return find_roles(sheet, reading, lambda cell: finder.exists(cell, sheet.source), classes)


def split_of_sheet(sheet: Sheet, root: Path) -> str:
    return split_in(os.path.relpath(sheet.source, root))


def index_sheets(
    sheets: Sequence[Sheet],
    finder: Finder,
    reading: Reading,
    observer: Observer,
    classes: Set[str] = frozenset(),
) -> Index:
    """The largest training sheet shows how to read all. Names count from the finder's root."""
    root = finder.root
    main = max(sheets, key=lambda sheet: (split_of_sheet(sheet, root) == "train", len(sheet)))
    roles = roles_of(main, finder, reading, classes)
    if len(roles.labels) > 1 and not reading.label_column:
        roles = _with_all_classes(roles, main, sheets)
    if unused := [n for n in main.header if n and n not in (roles.path, *roles.labels, *roles[2:])]:
        observer.notice(
            f"{main.source.name}: {roles}. Ignored {first_few(unused)}; "
            "--label-column, --split-column and --group-column name others."
        )
    parts = [part for sheet in sheets if (part := _alike(sheet, roles, observer))]
    cells = {
        name: [cell for sheet, own in parts for cell in sheet[own.labels[at]]]
        for at, name in enumerate(roles.labels)
    }
    for sheet, own in parts:
        _refuse_open_quotes(sheet, own)
    labelled = classes_by_row(cells, reading.label_separator)
    multi_label = any(names is not None and len(names) != 1 for names in labelled)
    if multi_label:
        _refuse_separator(labelled)
    by_name = len({split_of_sheet(sheet, root) for sheet, _ in parts}) > 1

    entries: list[Entry] = []
    missing: list[Entry] = []
    labels = iter(labelled)
    for sheet, own in parts:
        named_split = split_of_sheet(sheet, root)
        splits, paths = splits_in(sheet, own.split), sheet[own.path]
        hints = [split or named_split for split in splits]
        names = paths if sheet.embedded else finder.find(sheet, own.path, hints)
        unlabelled = []
        for row, (name, group, label) in enumerate(
            zip(names, sheet[own.group], labels, strict=False)
        ):
            if label is None or not paths[row]:
                unlabelled.append(sheet.place(row))
            else:
                split = hints[row] if by_name else splits[row]
                entry = Entry(name or paths[row], LABEL_SEPARATOR.join(label), split, group)
                (entries if name else missing).append(entry)
        if unlabelled:
            observer.notice(
                f"Left out {counted(len(unlabelled), 'unlabelled row')} of {sheet.source.name}: "
                f"{first_few(unlabelled)}."
            )
    if not entries:
        sought = f" Not found: {first_few([row.name for row in missing])}." if missing else ""
        raise NoLabels(f"{main.source} names no labelled image in or below its folder.{sought}")

    if joined := _joined_by_image(entries, main.source, reading.label_separator):
        entries, multi_label = joined, True
    named = first_few([os.path.relpath(sheet.source, root) for sheet, _ in parts])
    headers = "column" + "s" * (len(roles.labels) > 1)
    layout = f"{main.kind} ({named}), with labels from the {headers} {first_few(roles.labels, 6)}"
    if main.embedded:
        return Index(root, entries, _packed(parts), missing, layout, multi_label)
    if not roles.split and not by_name:
        entries = _split_by_folders(entries)
    return Index(root, sorted(set(entries)), Files(root), missing, layout, multi_label)


def _alike(sheet: Sheet, roles: Roles, observer: Observer) -> tuple[Sheet, Roles] | None:
    path, split, group, *labels = map(sheet.called, (roles.path, *roles[2:], *roles.labels))
    if path and any(labels):
        return sheet, Roles(path, labels, split, group)
    lacking = roles.labels[0] if path else roles.path
    observer.notice(f"Left out {sheet.source.name} as unlabelled: it has no column {lacking!r}.")
    return None


def _with_all_classes(roles: Roles, main: Sheet, sheets: Sequence[Sheet]) -> Roles:
    """A table of 0 and 1 lacks the column of a class that its split does not hold."""
    others = (
        name
        for sheet in sheets
        for name in sheet.header
        if name and not main.called(name) and is_indicator(sheet[name])
    )
    return roles._replace(labels=[*roles.labels, *dict.fromkeys(others)])


def _joined_by_image(entries: list[Entry], source: Path, separator: str) -> list[Entry] | None:
    """For a table with a row for each image and label. None for any other."""
    labels: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        labels[entry.name].update(filter(None, entry.label.split(LABEL_SEPARATOR)))
    if separator == ROWS:
        firsts = {entry.name: entry for entry in reversed(entries)}.values()
        return [e._replace(label=LABEL_SEPARATOR.join(sorted(labels[e.name]))) for e in firsts]
    disputed = len({entry[:2] for entry in entries}) - len(labels)
    if separator != WHOLE and disputed > max(1, MOST_DISPUTED_SHARE * len(labels)):
        raise UserError(
            f"{source} gives some images several rows with different labels. Add --label-separator "
            f"{ROWS} if all of them hold, or --label-separator {WHOLE} to leave those images out."
        )
    return None


def _refuse_open_quotes(sheet: Sheet, roles: Roles) -> None:
    for name in (roles.path, *roles.labels, roles.split, roles.group) if sheet.lines else ():
        for row, cell in enumerate(sheet[name]):
            if "\n" in cell and cell[-1] not in "]}":  # NumPy wraps a long list
                raise mismatch(sheet.source, sheet.place(row))


def _refuse_separator(labelled: Sequence[Classes]) -> None:
    for name in {name for names in set(labelled) for name in names or ()}:
        if LABEL_SEPARATOR in name:
            raise UserError(
                f"Rename the class {name!r}: {LABEL_SEPARATOR} separates an image's labels."
            )


def _split_by_folders(entries: list[Entry]) -> list[Entry]:
    """A table without a split column may still list images from split folders."""
    splits = [split_of_folders(entry.name) for entry in entries]
    if "train" not in splits or len(set(splits) - {""}) < 2 or 2 * splits.count("") > len(splits):
        return entries
    return [entry._replace(split=split) for entry, split in zip(entries, splits, strict=True)]


def _packed(parts: Sequence[tuple[Sheet, Roles]]) -> Packed:
    if loose := [sheet.source for sheet, _ in parts if not sheet.embedded]:
        raise UserError(f"{loose[0]} lists paths, where the rest of the data holds the images.")
    held = [(sheet[roles.path], sheet.embedded) for sheet, roles in parts if sheet.embedded]
    readers = {name: embedded.picture for names, embedded in held for name in names}
    return Packed(lambda name: readers[name](name), [embedded.version for _, embedded in held])
