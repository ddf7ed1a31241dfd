"""The tables of a folder that belong together: one, one for each split, or a packed set's parts."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from netlib.base.errors import UserError, counted, first_few
from netlib.base.observer import SILENT, Observer
from netlib.data.entries import Entry
from netlib.data.index import Index
from netlib.data.sources.columns import NoLabels, Undecided
from netlib.data.sources.contents import VAGUE, Contents
from netlib.data.sources.finder import Finder
from netlib.data.sources.layouts import several_datasets
from netlib.data.sources.reading import Reading
from netlib.data.sources.shards import samples_of, sidecar_sheet
from netlib.data.sources.sheet import Sheet
from netlib.data.sources.table import index_sheets, read_sheet, roles_of, split_of_sheet
from netlib.data.split import split_in

PART_NUMBER = re.compile(r"[0-9a-f]{8,}|\d{3,}|\d+(?=\.(?:tar|parquet)$)")
PART_COUNT = re.compile(r"\d-of-(\d+)")


class FolderTables:
    def __init__(self, contents: Contents, reading: Reading) -> None:
        self.contents, self.reading, self.names = contents, reading, contents.tables()
        self.finder = Finder(contents.survey)
        self.notices: list[str] = []  # in case the tables are used
        self._read: dict[str, Sheet] = {}

    def read(self, name: str) -> Sheet:
        if name not in self._read:
            self._read[name] = read_sheet(self.contents.root / name, self.finder, self.reading)
        return self._read[name]

    @cached_property
    def index(self) -> Index:
        return index_sheets(self.sheets, self.finder, self.reading, Observer(self.notices.append))

    @cached_property
    def sheets(self) -> list[Sheet]:
        labelled, refusals = [], []
        for name in self.names:
            vague = name.endswith(VAGUE) and not split_in(os.path.basename(name))
            try:
                labelled.append(self._labelled(name))
            except UserError as refusal:
                if not (vague or isinstance(refusal, NoLabels)):
                    raise
                refusals.append((vague, str(refusal)))
                if not vague:
                    self.notices.append(f"Left out {name}: it holds no labels of these images.")
        if labelled:
            return self._belonging_together(labelled)
        samples, root = samples_of(self.contents.survey.files), self.contents.root
        if any(name.endswith((".cls", ".json")) for names in samples.values() for name in names):
            return [sidecar_sheet(root, samples)]
        none = f"The --...-column options need a table, and {root} holds none."
        raise NoLabels(min(refusals)[1] if refusals else none)

    def _labelled(self, name: str) -> Sheet:
        sheet = self.read(name)
        try:
            paths = sheet[roles_of(sheet, self.finder, self.reading).path]
        except Undecided:
            return sheet
        found = sheet.embedded or any(self.finder.exists(cell, sheet.source) for cell in paths)
        # A split's table counts even if all its files are missing.
        if not found and (not split_in(name) or name.endswith(VAGUE)):
            index_sheets([sheet], self.finder, self.reading, SILENT)  # which says what it lacks
        return sheet

    def _belonging_together(self, sheets: list[Sheet]) -> list[Sheet]:
        by_split = defaultdict(list)
        for sheet in sheets:
            by_split[split_of_sheet(sheet, self.contents.root)].append(sheet)
        if "train" in by_split and "" in by_split:
            names = first_few([sheet.source.name for sheet in by_split.pop("")])
            self.notices.append(f"Left out {names}: the other files are named for a split.")
        for members in by_split.values():
            kinds = {
                s.source.with_name(PART_NUMBER.sub("", s.source.name)): s.source for s in members
            }
            if len(kinds) > 1:
                apart = len({path.parent for path in kinds}) == len(kinds)
                raise several_datasets([path.parent if apart else path for path in kinds.values()])
            count = PART_COUNT.search(members[0].source.name)
            if count and (lacking := int(count[1]) - len(members)) > 0:
                lost = (
                    f"{members[0].source} lacks {counted(lacking, 'part')} of its {int(count[1])}"
                )
                if not self.reading.skip_missing:
                    raise UserError(f"{lost}. Add --skip-missing to go on with the rest.")
                self.notices.append(f"{lost}.")
        return [sheet for members in by_split.values() for sheet in members]


def relative(entries: Sequence[Entry], root: Path, new_root: Path) -> Sequence[Entry]:
    if root == new_root:
        return entries
    return [
        entry
        if os.path.isabs(entry.name)
        else entry._replace(name=os.path.relpath(root / entry.name, new_root))
        for entry in entries
    ]
