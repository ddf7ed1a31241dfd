"""Labels and splits from the names of a folder's images and of the folders that hold them."""

import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from netlib.base.errors import UserError, counted, first_few
from netlib.data.entries import Entry
from netlib.data.sources.reading import typed
from netlib.data.split import split_in, split_named

FLAT_NAME = re.compile(r"(.+)\.\d+\.[^.]+")
SPLIT_WORD = re.compile(r"train(ing)?|test(ing)?|val(id(ation)?)?", re.IGNORECASE)
ACCEPTED = (
    "Accepted layouts: <class>/<image>; train|val|test/<class>/<image>; "
    "<class>.<n>.jpg; a table of paths and labels; Parquet files; WebDataset shards."
)


@dataclass
class Layout:
    """Nothing is said or refused yet, since a table may turn out to be the better reading."""

    root: Path  # below any wrapper folders
    entries: list[Entry] = field(default_factory=list)
    unlabelled: dict[str, list[str]] = field(default_factory=dict)  # images, by their folder
    notices: list[str] = field(default_factory=list)
    doubt: UserError | None = None
    from_file_names: bool = False  # the training images' classes

    @property
    def classes(self) -> set[str]:
        return {entry.label for entry in self.entries}

    def __str__(self) -> str:
        splits = ", in split folders" * any(entry.split for entry in self.entries)
        return (
            "classes from file names" if self.from_file_names else "a folder per class"
        ) + splits


def layout_of(root: Path, images: list[str], depth: int) -> Layout:
    """A class is `depth` levels of folders. With 0 it is one, and a second is a cause for doubt."""
    wrapper = _common_folder(images)
    reader = _Reader(Layout(root / wrapper), depth)
    try:
        reader.read([name[len(wrapper) :] for name in images])
    except UserError as doubt:
        reader.layout.doubt = doubt
    return reader.layout


def stem_of(name: str) -> str:
    """The same for part_1 and part_2, for two dates, and for two serial numbers."""
    return (
        ""
        if re.fullmatch(r"[\W_\d]*|[0-9a-f-]{8,}", name)
        else re.sub(r"[\W_\d]", "", name.lower())
    )


def _common_folder(names: list[str]) -> str:
    """The wrapper folders above the layout. A lone class or split folder is not one."""
    parts = Path(os.path.commonpath([os.path.dirname(name) for name in names])).parts
    prefix = "".join(f"{part}/" for part in parts)
    rest = [name[len(prefix) :] for name in names]
    if parts and not split_named(parts[-1]) and all("/" not in name for name in rest):
        if not all(map(FLAT_NAME.fullmatch, rest)):
            return prefix[: -len(parts[-1]) - 1]
    return prefix


@dataclass
class _Reader:
    layout: Layout
    depth: int

    def read(self, names: list[str]) -> None:
        root, folders = self.layout.root, _by_top_folder(names)
        splits = _split_folders(folders)
        if "train" not in splits.values():
            if any("/" in name for folder in splits for name in folders[folder]):
                raise UserError(
                    f"{root} has {first_few([*splits])} but no train folder. {ACCEPTED}"
                )
            return self._add("", names, "")
        alone = len(splits) == 1 and _labels(folders[next(iter(splits))]) is None
        if alone and folders.keys() - splits.keys() - {""}:
            return self._add("", names, "")  # a class that is called "train"
        for folder in sorted(folders, key=lambda folder: splits.get(folder) != "train"):
            split = splits.get(folder, "")
            if split == "train" or (folder and self._has_classes(folders[folder])):
                if not split:
                    raise UserError(f"{root} mixes split folders with {folder}. {ACCEPTED}")
                self._add(f"{folder}/", folders[folder], split)
            else:
                self.layout.unlabelled[folder] = folders[folder]
            if not self.layout.entries:
                return
        self.layout.entries.sort(key=lambda entry: entry.name)

    def _has_classes(self, names: list[str]) -> bool:
        """Not if its one subfolder, such as "unknown", is there only for loaders."""
        tops = {parts[0] for parts in _labels(names) or () if parts}
        known = {label.partition("/")[0] for label in self.layout.classes}
        return len(tops) > 1 or bool(tops & known)

    def _add(self, prefix: str, names: list[str], split: str) -> None:
        if (paths := _labels(names)) is None:
            return
        if loose := [prefix + name for name, parts in zip(names, paths, strict=True) if not parts]:
            self.layout.notices.append(
                f"Left out {counted(len(loose), 'image')} with no class in {self.layout.root}: "
                f"{first_few(loose)}"
            )
        for name, parts in zip(names, paths, strict=True):
            if parts:
                # <class>/<split>/<image> is a split that the user gave, too.
                below = parts[self.depth or 1 :]
                label = "/".join(parts[: self.depth or 1])
                inner = split_named(below[0]) if below else ""
                self.layout.entries.append(Entry(prefix + name, label, split or inner))
        if split in ("", "train"):
            self.layout.from_file_names = not any("/" in name for name in _undoubled(names))
            if not self.depth:
                self._examine_subfolders(set(paths))

    def _examine_subfolders(self, paths: set[tuple[str, ...]]) -> None:
        root, below = self.layout.root, defaultdict(set)
        for top, *rest in filter(None, paths):
            below[top].add(tuple(rest))
        for top, inner in sorted(below.items()):
            if _are_classes({parts[1] for parts in inner if parts[1:] and split_named(parts[0])}):
                raise several_datasets([root / top, *(root / t for t in sorted(below) if t != top)])
        subfolders = {
            top: {parts[0] for parts in inner if parts and not split_named(parts[0])}
            for top, inner in below.items()
        }
        both = sorted({"/".join(parts[:2]) for parts in paths if parts})
        if any(map(_are_classes, subfolders.values())):
            raise UserError(
                f"{root} has folders within folders, and either could be the classes. Add "
                f"--class-depth 1 for {len(below)} classes ({first_few(sorted(below))}), or "
                f"--class-depth 2 for {len(both)} ({first_few(both)}). If each is a dataset of its "
                "own, pass one as --data."
            )
        if any(len(names) > 1 for names in subfolders.values()):
            self.layout.notices.append(
                f"Each class takes in its subfolders, as in {first_few(both)}. "
                "--class-depth 2 makes a class of each."
            )


def several_datasets(paths: list[Path]) -> UserError:
    commands = [typed("data", path) for path in paths]
    return UserError(
        f"This folder holds more than one dataset. Pass one: {first_few(commands, 6)}."
    )


def _split_folders(folders: dict[str, list[str]]) -> dict[str, str]:
    """Also seg_train and seg_test, or train2017 and val2017, but not a "bullet train"."""
    exact = {folder: split for folder in folders if (split := split_named(folder))}
    worded = {folder: split for folder in folders if (split := split_in(folder))}
    trained = [folder for folder, split in worded.items() if split == "train"]
    if len(set(worded.values())) < 2 or not trained:
        return exact
    alike = len({stem_of(SPLIT_WORD.sub("", folder)) for folder in worded}) == 1
    return worded if alike or len({*(_labels(folders[trained[0]]) or ())}) > 1 else exact


def _are_classes(subfolders: set[str]) -> bool:
    """Words may well be, and so may 0, 1, 2 and WordNet's ids. Dates and serial numbers are not."""
    numbers = [name for name in subfolders if re.fullmatch(r"0*\d{1,2}|n\d{8}", name)]
    return len({*map(stem_of, subfolders)} - {""}) > 1 or len(numbers) > 1


def _by_top_folder(names: list[str]) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for name in names:
        top, slash, rest = name.partition("/")
        folders[top if slash else ""].append(rest if slash else name)
    return folders


def _undoubled(names: list[str]) -> list[str]:
    """Archives often double a folder, as in training_set/training_set/cats."""
    top = names[0].partition("/")[0] + "/"
    if all(name.startswith(top) for name in names):
        inner = [name[len(top) :] for name in names]
        if split_named(top[:-1]) or len({name.split("/")[0] for name in inner if "/" in name}) > 1:
            return _undoubled(inner)
    return names


def _labels(names: list[str]) -> list[tuple[str, ...]] | None:
    """For each, the folders from its class down; none for a stray. None when most are strays."""
    names = [unicodedata.normalize("NFC", name) for name in _undoubled(names)]
    paths = [tuple(name.split("/")[:-1]) for name in names]
    if not any(paths):
        paths = [match.groups() if (match := FLAT_NAME.fullmatch(name)) else () for name in names]
    return paths if 2 * sum(map(bool, paths)) > len(paths) else None
