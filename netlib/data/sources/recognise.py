"""From what `--data` says to an index."""

from pathlib import Path

from netlib.base.errors import UserError, nearest_hint
from netlib.base.observer import Observer
from netlib.data.index import Index
from netlib.data.sources.archives import is_archive, unpacked
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.sources.layouts import ACCEPTED, index_folder
from netlib.data.sources.named import index_named
from netlib.data.sources.table import Columns, index_table, is_table


def index_of(
    data: str, data_dir: Path, cache_dir: Path, columns: Columns, observer: Observer
) -> Index:
    if data in CATALOGUE:
        return index_named(data, data_dir, cache_dir, observer)
    path = Path(data).expanduser().absolute()
    if not path.exists():
        hint = "" if "/" in data else f" {nearest_hint(data, CATALOGUE)}"
        raise UserError(f"--data {data} is neither a known dataset nor a path that exists.{hint}")
    if is_archive(path):
        path = unpacked(path, cache_dir, observer)
    if path.is_dir():
        return index_folder(path, columns, observer)
    if is_table(path) or path.suffix.lower() == ".txt":
        return index_table(path, columns, observer)
    raise UserError(f"{path} is not a folder, a CSV file, a zip or a tar. {ACCEPTED}")
