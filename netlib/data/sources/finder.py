"""The file that a table's cell means, even without its folder, its extension or its zeros."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from netlib.base.errors import UserError, first_few
from netlib.data.formats.opening import SUFFIXES
from netlib.data.sources.sheet import Sheet
from netlib.data.sources.walk import Survey
from netlib.data.split import split_in, split_of_folders

FOREIGN = re.compile(r"/|[a-z]:/")  # a path from another machine
ADDRESS = re.compile(r"(?:\w+://[^/]*)?/data/local-files/\?d=(.+)|\w+:/(/[^?]+).*")
UPLOAD = re.compile(r"(?:\w+://[^/]*)?/data/upload/\d+/((?:[0-9a-f]{8}-)?(.+))")  # Label Studio's
RULED_OUT = "/"  # a name of no file, which keeps looser searches from the row


class Finder:
    def __init__(self, survey: Survey) -> None:
        """Names count from the survey's root."""
        self.root, self._survey = survey.root, survey

    def exists(self, cell: str, table: Path) -> bool:
        folder = os.path.relpath(table.parent, self.root)
        tries = (self._matches, self._misspelt, self._by_last_part)
        return bool(self._exact(cell, folder) or any(search(cell) for search in tries))

    def find(self, sheet: Sheet, column: str, splits: Sequence[str]) -> list[str]:
        """A name for each row, or empty text. `splits` are the rows', where they have any."""
        cells, folder = sheet[column], os.path.relpath(sheet.source.parent, self.root)
        training = split_in(sheet.source.name) == "train" and set(splits) == {"train"}
        names = [self._exact(cell, folder) for cell in cells]
        for search in (self._matches, self._misspelt, self._by_last_part):
            if search == self._by_last_part and any(names):
                break  # the folders in the cells do count, then
            claimed = set(names) if search == self._misspelt else set()
            by_split: dict[str, dict[int, list[str]]] = defaultdict(dict)
            for row, cell in enumerate(cells):
                if (
                    cell
                    and not names[row]
                    and (found := [n for n in search(cell) if n not in claimed])
                ):
                    # Not even when nothing else is found: train/ may be missing as a whole.
                    found = [n for n in found if not (training and split_of_folders(n) == "test")]
                    by_split[splits[row]][row] = found
            for split, candidates in by_split.items():
                for row, found in _at_home(candidates, split, folder, sheet.source.stem).items():
                    if len(found) > 1:
                        raise UserError(
                            f"{sheet.source}, {sheet.place(row)}: {cells[row]} could be "
                            f"{first_few(found)}. Write the folder into the cell."
                        )
                    names[row] = "".join(found) or RULED_OUT
        return ["" if name == RULED_OUT else name for name in names]

    def _exact(self, cell: str, folder: str) -> str:
        path = os.path.expanduser(cell.replace("\\", "/")) if "\0" not in cell else ""
        names = (
            os.path.normpath(os.path.join(start, path)) for start in dict.fromkeys((folder, "."))
        )
        return next((name for name in names if os.path.isfile(os.path.join(self.root, name))), "")

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self._survey.files:
            stem, suffix = os.path.splitext(_folded(name).rpartition("/")[2])
            if suffix in SUFFIXES:
                names[stem].append(name)
        return names

    @cached_property
    def _stems_by_loose_form(self) -> dict[str, list[str]]:
        stems = defaultdict(list)
        for stem in self._by_stem:
            stems[_loose(stem)].append(stem)
        return stems

    def _matches(self, cell: str) -> list[str]:
        for stem, suffix in _readings(cell):
            if found := self._ending_so(stem, suffix):
                return found
        return []

    def _misspelt(self, cell: str) -> list[str]:
        stem, suffix = _readings(cell)[-1]
        folder, slash, last = stem.rpartition("/")
        others = self._stems_by_loose_form.get(_loose(last), [])
        return [
            name for other in others for name in self._ending_so(folder + slash + other, suffix)
        ]

    def _by_last_part(self, cell: str) -> list[str]:
        stem, suffix = _readings(cell)[0]
        return self._ending_so(stem.rpartition("/")[2], suffix) if FOREIGN.match(stem) else []

    def _ending_so(self, stem: str, suffix: str) -> list[str]:
        def matches(candidate: str) -> bool:
            other, other_suffix = os.path.splitext(f"/{_folded(candidate)}")
            # A path from another machine ends with ours; a bare name is the end of ours.
            foreign = FOREIGN.match(stem) and stem.endswith(other)
            return suffix in ("", other_suffix) and bool(foreign or other.endswith(f"/{stem}"))

        return list(filter(matches, self._by_stem.get(stem.rpartition("/")[2], [])))


def _at_home(
    candidates: dict[int, list[str]], split: str, folder: str, table: str
) -> dict[int, list[str]]:
    """Folders reuse each other's names. Once a table's own folder is known, no other counts.

    A file that is missing from train/ is then missing, whatever test/ holds.
    """
    contested = any(len(found) > 1 for found in candidates.values())
    homes: list[tuple[object, Callable[[str], bool]]] = [
        (contested, lambda name: name.startswith(f"{table}/")),
        (split or contested, lambda name: split_of_folders(name) == (split or "train")),
        (folder != ".", lambda name: name.startswith(f"{folder}/")),
        (contested, lambda name: name.startswith(table)),
    ]
    for applies, is_home in homes:
        if applies:
            kept = {row: list(filter(is_home, found)) for row, found in candidates.items()}
            decides = any(kept[row] and kept[row] != found for row, found in candidates.items())
            if decides or 2 * sum(map(bool, kept.values())) > len(kept):
                candidates = kept
    return candidates


def _readings(cell: str) -> list[tuple[str, str]]:
    """Each as a folded path without its extension, and that extension if it is an image's."""
    if match := UPLOAD.fullmatch(cell):
        paths = [*map(unquote, match.groups())]
    elif match := ADDRESS.fullmatch(cell):
        paths = ["/" + unquote(match[1] or match[2]).lstrip("/")]
    else:
        paths = [cell.replace("\\", "/")]
    parts = (os.path.splitext(_folded(os.path.normpath(path))) for path in paths)
    return [(stem, end) if end in SUFFIXES else (stem + end, "") for stem, end in parts]


def _loose(stem: str) -> str:
    """What is left after a spreadsheet has made a number of it, or an upload has tidied it."""
    if number := re.fullmatch(r"0*(\d+)(?:\.0)?", stem):
        return number[1]
    return re.sub(r"[^\w.-]", "", stem.replace(" ", "_"))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
