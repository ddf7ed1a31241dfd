"""From what `--data` says to an index."""

from dataclasses import replace
from pathlib import Path

from netlib.base.errors import UserError, nearest_hint
from netlib.base.observer import Observer
from netlib.data.index import Index
from netlib.data.sources.archives import is_archive, unpacked
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.sources.contents import Contents
from netlib.data.sources.finder import Finder
from netlib.data.sources.folder import index_folder
from netlib.data.sources.hub import hub_folder
from netlib.data.sources.layouts import ACCEPTED, several_datasets
from netlib.data.sources.memory import npz_sheets, object_sheets
from netlib.data.sources.named import index_named
from netlib.data.sources.patients import grouped_by_patient
from netlib.data.sources.reading import HUB_PREFIX, TABLE_SUFFIXES, Reading
from netlib.data.sources.remembered import remembered_index
from netlib.data.sources.shards import is_shard
from netlib.data.sources.table import index_sheets, read_sheet
from netlib.data.sources.walk import Survey
from netlib.data.split import split_in

MOST_NESTED_ARCHIVES = 3


class NoSuchDataError(UserError):
    """Nothing lies at the path."""


def index_of(
    data: object,
    data_dir: Path,
    cache_dir: Path,
    reading: Reading,
    observer: Observer,
    checked: bool = False,
) -> Index:
    """`data` is text, or the images themselves. Another process may have `checked` its files."""

    def finished(index: Index, observer: Observer) -> Index:
        return replace(grouped_by_patient(index, observer), lenient=reading.skip_missing)

    if not isinstance(data, str):
        sheets, finder = object_sheets(data, reading, observer), Finder(Survey(Path.cwd()))
        return finished(index_sheets(sheets, finder, reading, observer), observer)
    if data in CATALOGUE:
        return finished(index_named(data, data_dir, cache_dir, observer), observer)
    path = _path_of(data, observer)

    def read(survey: Survey, observer: Observer) -> Index:
        return finished(_index_path(path, survey, cache_dir, reading, observer), observer)

    return remembered_index(path, reading, read, cache_dir, observer, checked)


def _path_of(data: str, observer: Observer) -> Path:
    if data.startswith(HUB_PREFIX):
        return hub_folder(data, observer)
    path = Path(data).expanduser().absolute()
    if not path.exists():
        hint = "" if "/" in data else f" {nearest_hint(data, CATALOGUE)}"
        raise NoSuchDataError(
            f"--data {data} is neither a known dataset nor a path that exists.{hint}"
        )
    return path


def _index_path(
    path: Path, survey: Survey, cache_dir: Path, reading: Reading, observer: Observer
) -> Index:
    for _ in range(MOST_NESTED_ARCHIVES):
        if is_archive(path) and not is_shard(path):
            path = unpacked(path, cache_dir, observer)
        if not path.is_dir():
            break
        contents = Contents.of(survey if survey.root == path else Survey(path))
        packed = [path / name for name in contents.packed()]
        if (
            contents.images
            or not packed
            or any(name.endswith((".parquet", ".tar")) for name in contents.tables())
        ):
            return index_folder(contents, reading, observer)
        if contents.tables() and any(map(is_archive, packed)):
            raise UserError(
                f"{path} has its images in archives. Unpack {packed[0].name} beside the table."
            )
        if len(packed) > 1 and all(
            name.suffix in (".gz", ".tgz") and split_in(name.name) for name in packed
        ):
            raise UserError(f"{path} holds compressed parts. Unpack them, or gunzip WebDataset's.")
        if len(packed) > 1:
            raise several_datasets(packed)
        path = packed[0]
    finder = Finder(survey if survey.root == path.parent else Survey(path.parent))
    if path.suffix.lower() == ".npz":
        return index_sheets(npz_sheets(path), finder, reading, observer)
    if path.suffix.lower() in TABLE_SUFFIXES or is_shard(path):
        return index_sheets([read_sheet(path, finder, reading)], finder, reading, observer)
    raise UserError(f"{path} is not a folder, a table, an archive or an .npz file. {ACCEPTED}")
