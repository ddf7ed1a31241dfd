"""Parquet files with paths, or with the images inside as Hugging Face writes them."""

import bisect
import contextlib
import json
import threading
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

from netlib.base.errors import UserError
from netlib.base.files import stamp
from netlib.data.sources.columns import HEADERS
from netlib.data.sources.reading import Reading
from netlib.data.sources.sheet import Embedded, Sheet, class_names, spelling

HELD_ROW_GROUPS = 3
_READING = (
    threading.Lock()
)  # so that the decoding threads wait for one read instead of repeating it


def parquet_sheet(path: Path, name: str, reading: Reading) -> Sheet:
    """Its pictures are called `name`#row. None is read yet."""
    if not find_spec("pyarrow"):
        raise UserError("Parquet files need an extra: pip install '.[parquet]'")
    from pyarrow import parquet

    with _explained(path), parquet.ParquetFile(path, page_checksum_verification=True) as file:
        schema, layout = file.schema_arrow, file.metadata
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features") or {}
        pictured = [field.name for field in schema if _holds_bytes(field.type)]
        others = [field.name for field in schema if _could_label(field, reading)]
        columns = file.read(others).to_pydict()
        for column, values in columns.items():
            if names := _class_names(features.get(column)):
                columns[column] = [class_names(value, names) for value in values]
        image = _image_column(path, pictured, reading)
        first = next(file.iter_batches(1, columns=[image]), None) if image else None
        if first is None:
            return Sheet.of(path, "Parquet", columns)
        if (
            isinstance(cell := first[0][0].as_py(), dict)
            and cell["bytes"] is None
            and cell.get("path")
        ):
            paths = [cell and cell["path"] for cell in file.read([image])[0].to_pylist()]
            return Sheet.of(path, "Parquet", {image: paths} | columns)
        sizes = (layout.row_group(group).num_rows for group in range(layout.num_row_groups))
        starts = [*accumulate(sizes, initial=0)]
        if any(len(values) != starts[-1] for values in columns.values()):
            raise ValueError("its columns differ in length")
    version = str(path), stamp(path), image

    def picture(address: str) -> bytes:
        row = int(address.rpartition("#")[2])
        group = bisect.bisect_right(starts, row) - 1
        with _explained(path):
            with _READING:
                cells = _row_group(path, image, group, version)
            content = cells[row - starts[group]].as_py()
            return (content["bytes"] if isinstance(content, dict) else content) or b""

    addresses = [f"{name}#{row}" for row in range(starts[-1])]
    return Sheet.of(
        path, "Parquet", {image: addresses} | columns, Embedded(image, picture, version)
    )


@lru_cache(HELD_ROW_GROUPS)
def _row_group(path: Path, column: str, group: int, version: object) -> Any:
    from pyarrow import parquet

    with parquet.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read_row_group(group, [column], use_threads=False)[0]


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Arrow's own, and whatever damaged metadata leads to
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is damaged or not a Parquet file: {cause}") from None


def _holds_bytes(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))


def _could_label(field: Any, reading: Reading) -> bool:
    """Embeddings, boxes and masks are not worth reading."""
    from pyarrow import types

    if _holds_bytes(field.type) or not types.is_nested(field.type):
        return not _holds_bytes(field.type)
    item = getattr(field.type, "value_type", field.type)
    asked = spelling(field.name) in (*HEADERS["label"], spelling(reading.label_column))
    return not types.is_nested(item) and (asked or not types.is_floating(item))


def _image_column(path: Path, pictured: list[str], reading: Reading) -> str:
    wanted = [spelling(reading.path_column)] if reading.path_column else HEADERS["path"]
    if usual := [name for known in wanted for name in pictured if spelling(name) == known]:
        return usual[0]
    if len(pictured) > 1 and not reading.path_column:
        raise UserError(
            f"{path} has images in {' and '.join(pictured)}. Name one with --path-column."
        )
    return "" if reading.path_column else "".join(pictured)


def _class_names(feature: Any) -> list[str]:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    return list(feature.get("names") or _class_names(feature.get("feature")))
