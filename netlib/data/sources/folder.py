"""Choosing how to read a folder: by its names, or by its tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from netlib.base.errors import UserError, counted, first_few
from netlib.base.observer import SILENT, Observer
from netlib.data.index import Index
from netlib.data.pictures import Files
from netlib.data.sources.columns import NoLabels
from netlib.data.sources.contents import Contents
from netlib.data.sources.folder_tables import FolderTables, relative
from netlib.data.sources.layouts import ACCEPTED, Layout, layout_of, several_datasets, stem_of
from netlib.data.sources.reading import Reading
from netlib.data.sources.side_tables import consult
from netlib.data.split import split_in


def index_folder(contents: Contents, reading: Reading, observer: Observer) -> Index:
    root, images, tables = contents.root, contents.images, FolderTables(contents, reading)
    layout = layout_of(root, images, reading.class_depth) if images else Layout(root)
    if len(layout.classes) > 1 and not layout.doubt and not reading.named:
        consult(tables, layout)
        return _by_names(layout, contents, reading, observer)
    try:
        return _by_tables(tables, observer)
    except NoLabels:
        if not images:
            contents.account_for_unknown(reading.skip_missing, SILENT)
        if reading.named or (tables.names and not layout.doubt):
            raise
    if layout.doubt:
        raise layout.doubt
    if layout.entries:
        return _by_names(layout, contents, reading, observer)
    contents.account_for_unknown(reading.skip_missing, SILENT)
    found = f"Cannot tell the classes in {root} from {first_few(images)}"
    raise UserError(f"{found if images else f'{root} holds no images'}. {ACCEPTED}")


def _by_names(layout: Layout, contents: Contents, reading: Reading, observer: Observer) -> Index:
    contents.account_for_unknown(reading.skip_missing, observer)
    for text in layout.notices:
        observer.notice(text)
    for folder, names in layout.unlabelled.items():
        count = counted(len(names), "unlabelled image")
        observer.notice(f"Left out {count} in {layout.root / folder}.")
    return Index(layout.root, layout.entries, Files(layout.root), layout=str(layout))


def _by_tables(tables: FolderTables, observer: Observer) -> Index:
    index = tables.index
    unlisted = sorted(set(tables.contents.images) - {entry.name for entry in index.entries})
    if in_files := isinstance(index.pictures, Files):
        _refuse_other_datasets(tables, unlisted)
    for text in tables.notices:
        observer.notice(text)
    if unlisted:
        count = counted(len(unlisted), "image")
        observer.notice(f"Left out {count} without a label: {first_few(unlisted)}")
    if not in_files or len(tables.sheets) > 1:
        return index
    # Names decide the split, which must be the same whether --data is the table or its folder.
    folder = tables.sheets[0].source.parent
    entries = sorted(relative(index.entries, index.root, folder))
    return replace(index, root=folder, entries=entries, pictures=Files(folder))


def _refuse_other_datasets(tables: FolderTables, unlisted: Sequence[str]) -> None:
    root, by_top = tables.contents.root, defaultdict(list)
    listed = {entry.name.partition("/")[0] for entry in tables.index.entries}
    for name in unlisted:
        top, slash, rest = name.partition("/")
        if slash and top not in listed:
            by_top[top].append(rest)
    layouts = {top: layout_of(root / top, names, 1) for top, names in by_top.items()}
    others = [
        root / top
        for top, layout in layouts.items()
        if len({*map(stem_of, layout.classes)}) > 1 and split_in(top) != "test"
    ]
    if others:
        raise several_datasets([*others, tables.sheets[0].source])
