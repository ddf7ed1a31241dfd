"""Choosing how to read a folder: by its names or by its tables. Two readings are a stop."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from netlib.base.errors import UserError, counted, first_few
from netlib.base.observer import SILENT, Observer
from netlib.data.index import Entry, Index
from netlib.data.pictures import Files
from netlib.data.sources.columns import NoLabels, Undecided
from netlib.data.sources.contents import VAGUE, Contents
from netlib.data.sources.finder import Finder
from netlib.data.sources.layouts import ACCEPTED, Layout, layout_of, several_datasets, stem_of
from netlib.data.sources.reading import Reading, typed
from netlib.data.sources.shards import samples_of, sidecar_sheet
from netlib.data.sources.sheet import Sheet
from netlib.data.sources.table import index_sheets, read_sheet, roles_of, split_of_sheet
from netlib.data.split import split_in, split_named

MOST_COMPARED_BYTES = 2**28  # of tables that are read only to be compared with class folders


def index_folder(contents: Contents, reading: Reading, observer: Observer) -> Index:
    return _Folder(contents, reading, observer).index()


@dataclass
class _Folder:
    contents: Contents
    reading: Reading
    observer: Observer

    def __post_init__(self) -> None:
        self._root, self._tables = self.contents.root, self.contents.tables()
        self._finder = Finder(self._root, self.contents.images)
        self._notices: list[str] = []  # of the tables, in case they are used

    def index(self) -> Index:
        images, root = self.contents.images, self._root
        layout = layout_of(root, images, self.reading.class_depth) if images else Layout(root)
        if self.reading.class_depth or not self.reading.named:
            if len(layout.classes) > 1 and not layout.doubt:
                self._label_other_splits(layout)
                if self.reading.class_depth or not self._table_is_better(layout):
                    return self._by_names(layout)
        try:
            return self._by_tables()
        except NoLabels as error:
            if self.reading.named or not (layout.doubt or layout.entries):
                if self._tables or self.reading.named:
                    raise error from None
        if layout.doubt:
            raise layout.doubt
        if layout.entries:
            return self._by_names(layout)
        self.contents.account_for_unknown(self.reading.skip_missing, SILENT)
        found = f"Cannot tell the classes in {root} from {first_few(images)}"
        raise UserError(f"{found if images else f'{root} holds no images'}. {ACCEPTED}")

    def _by_names(self, layout: Layout) -> Index:
        self.contents.account_for_unknown(self.reading.skip_missing, self.observer)
        for text in layout.notices:
            self.observer.notice(text)
        for folder, names in layout.unlabelled.items():
            count = counted(len(names), "unlabelled image")
            self.observer.notice(f"Left out {count} in {layout.root / folder}.")
        if unused := [name for name in self._tables if not name.endswith(VAGUE)]:
            self.observer.notice(
                f"Labels come from folder and file names, not from {first_few(unused)}. "
                "To use a table, name its --label-column."
            )
        return Index(layout.root, layout.entries, Files(layout.root), layout=str(layout))

    def _by_tables(self) -> Index:
        index = self._from_tables
        unlisted = sorted(set(self.contents.images) - {entry.name for entry in index.entries})
        if index.pictures == Files(self._root):
            self._refuse_other_datasets(index, unlisted)
        for text in self._notices:
            self.observer.notice(text)
        if unlisted:
            count = counted(len(unlisted), "image")
            self.observer.notice(f"Left out {count} without a label: {first_few(unlisted)}")
        return _from_folder_of(index, self._sheets[0].source) if len(self._sheets) == 1 else index

    @cached_property
    def _from_tables(self) -> Index:
        return index_sheets(
            self._sheets, self._finder, self.reading, Observer(self._notices.append)
        )

    @cached_property
    def _sheets(self) -> list[Sheet]:
        """Those that belong together: one, or one for each split, or the parts of a packed set."""
        labelled, refusals = [], []
        for name in self._tables:
            try:
                sheet = read_sheet(self._root / name, self._finder, self.reading)
                try:
                    roles = roles_of(sheet, self._finder, self.reading)
                except Undecided:
                    roles = None
                if roles and not sheet.embedded and not self._lists_images(sheet, roles.path):
                    if not split_in(name) or name.endswith(VAGUE):
                        index_sheets([sheet], self._finder, self.reading, SILENT)  # says why not
                labelled.append(sheet)
            except UserError as refusal:
                vague = name.endswith(VAGUE) and not split_in(os.path.basename(name))
                if not (vague or isinstance(refusal, NoLabels)):
                    raise
                refusals.append((vague, str(refusal)))
                self._notices += [f"Left out {name}: it holds no labels of these images."] * (
                    not vague
                )
        if labelled:
            return self._belonging_together(labelled)
        samples = samples_of(self.contents.files)
        if any(name.endswith((".cls", ".json")) for names in samples.values() for name in names):
            return [sidecar_sheet(self._root, samples)]
        raise NoLabels(
            min(refusals)[1]
            if refusals
            else f"The --...-column options need a table, and {self._root} holds none."
        )

    def _lists_images(self, sheet: Sheet, column: str) -> bool:
        return any(self._finder.exists(cell, sheet.source) for cell in sheet[column] if cell)

    def _belonging_together(self, sheets: list[Sheet]) -> list[Sheet]:
        by_split = defaultdict(list)
        for sheet in sheets:
            by_split[split_of_sheet(sheet, self._root)].append(sheet)
        if "train" in by_split and "" in by_split and not sheets[0].embedded:
            names = first_few([sheet.source.name for sheet in by_split.pop("")])
            self._notices.append(f"Read the tables that are named for a split, and not {names}.")
        for members in by_split.values():
            # The parts of one table differ by a number, or each has the folder of its images.
            kinds = {
                sheet.source.parent
                if sheet.embedded
                else re.sub(r"\d", "", sheet.source.name): sheet
                for sheet in members
            }
            if len(kinds) > 1:
                raise several_datasets(
                    [s.source.parent if s.embedded else s.source for s in kinds.values()]
                )
        return [sheet for members in by_split.values() for sheet in members]

    def _refuse_other_datasets(self, index: Index, unlisted: Sequence[str]) -> None:
        listed = {entry.name.partition("/")[0] for entry in index.entries}
        by_top = defaultdict(list)
        for name in unlisted:
            top, slash, rest = name.partition("/")
            if slash and top not in listed and split_named(top) != "test":
                by_top[top].append(rest)
        layouts = {top: layout_of(self._root / top, names, 1) for top, names in by_top.items()}
        others = [
            top for top, layout in layouts.items() if len({*map(stem_of, layout.classes)}) > 1
        ]
        if others:
            raise several_datasets([*(self._root / top for top in others), self._sheets[0].source])

    def _label_other_splits(self, layout: Layout) -> None:
        """As in Tiny ImageNet: class folders for training, and a table for the rest."""
        for folder in list(layout.unlabelled):
            split = split_named(folder)
            for name in [name for name in self._tables if split and split_in(name) == split]:
                try:
                    sheet = read_sheet(self._root / name, self._finder, self.reading)
                    index = index_sheets(
                        [sheet], self._finder, self.reading, SILENT, layout.classes
                    )
                except (NoLabels, Undecided):
                    continue
                if index.multi_label or layout.classes.isdisjoint(e.label for e in index.entries):
                    continue
                entries = _relative(index.entries, self._root, layout.root)
                layout.entries += [entry._replace(split=split) for entry in entries]
                found = {entry.name for entry in entries}
                rest = [n for n in layout.unlabelled.pop(folder) if f"{folder}/{n}" not in found]
                layout.unlabelled |= {folder: rest} if rest else {}
                absent = f"; {len(index.missing)} of its files are missing" * bool(index.missing)
                layout.notices.append(f"The {split} images take their labels from {name}{absent}.")
                self._tables.remove(name)
                break

    def _table_is_better(self, layout: Layout) -> bool:
        """One that agrees with the class folders is, if it adds splits or groups to them."""
        sizes = ((self._root / name).stat().st_size for name in self._tables)
        if not self._tables or sum(sizes) > MOST_COMPARED_BYTES:
            return False
        try:
            index = self._from_tables
        except Undecided as undecided:
            numbered = len({*map(stem_of, layout.classes)}) == 1
            plain = not self._sheets[0].source.name.endswith(VAGUE)
            if (
                numbered
                and plain
                and not any(self._agrees(layout, name) for name in undecided.candidates)
            ):
                raise UserError(f"{undecided} Or {_by_folders(layout)}.") from None
            return False
        except UserError:
            return False
        if not isinstance(index.pictures, Files):
            return False
        if not _same_classes(layout, index):
            column = ",".join(roles_of(self._sheets[0], self._finder, self.reading).labels)
            raise UserError(
                f"The folders in {layout.root} and {self._sheets[0].source.name} give different "
                f"labels. Add {typed('label-column', column)} for the table's, or "
                f"{_by_folders(layout)}."
            )
        adds_splits = index.splits and not any(entry.split for entry in layout.entries)
        return bool(adds_splits or any(entry.group for entry in index.entries))

    def _agrees(self, layout: Layout, column: str) -> bool:
        reading = replace(self.reading, label_column=column)
        return _same_classes(layout, index_sheets(self._sheets, self._finder, reading, SILENT))


def _by_folders(layout: Layout) -> str:
    return f"--class-depth 1 for the folders' ({first_few(sorted(layout.classes))})"


def _same_classes(layout: Layout, index: Index) -> bool:
    """Whatever each calls them."""
    by_name = {
        entry.name: entry.label for entry in _relative(layout.entries, layout.root, index.root)
    }
    pairs = {(by_name[entry.name], entry.label) for entry in index.entries if entry.name in by_name}
    return len(pairs) == len({ours for ours, _ in pairs}) == len({theirs for _, theirs in pairs})


def _from_folder_of(index: Index, table: Path) -> Index:
    """Names decide the split, which must be the same whether --data is the table or its folder."""
    if not isinstance(index.pictures, Files):
        return index
    entries = sorted(_relative(index.entries, index.root, table.parent))
    return replace(index, root=table.parent, entries=entries, pictures=Files(table.parent))


def _relative(entries: Sequence[Entry], root: Path, new_root: Path) -> Sequence[Entry]:
    if root == new_root:
        return entries
    return [
        entry
        if os.path.isabs(entry.name)
        else entry._replace(name=os.path.relpath(root / entry.name, new_root))
        for entry in entries
    ]
