"""Images that are in memory already: arrays, .npz files, data frames and indexable datasets."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from netlib.base.errors import UserError, first_few
from netlib.base.files import stamp
from netlib.base.observer import Observer
from netlib.data.formats.opening import Picture
from netlib.data.formats.raster import Raster, Unreadable
from netlib.data.sources.reading import IN_MEMORY, Reading
from netlib.data.sources.sheet import Embedded, Sheet, class_names
from netlib.data.split import split_in, split_named

ACCEPTED = (
    "data takes a name, a path, (images, labels), a data frame, a dataset of (image, label) "
    "pairs, or a dict of train, val and test with one of the last three each."
)


def npz_sheets(path: Path) -> list[Sheet]:
    """As MedMNIST saves them (train_images, train_labels), or Keras (x_train, y_train)."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except MemoryError:
        raise
    except Exception as error:  # zip's, zlib's and NumPy's own
        cause = "it holds pickles, which are never loaded" if "pickle" in str(error) else error
        raise UserError(f"{path} is damaged or not an .npz of plain arrays: {cause}") from None
    return _named_array_sheets(path, arrays, (str(path), stamp(path)))


def object_sheets(source: Any, reading: Reading, observer: Observer) -> list[Sheet]:
    parts: Mapping[str, Any] = {"all": source}
    if isinstance(source, Mapping):
        if not source or not all(split_named(str(key)) for key in source):
            arrays = {str(key): _plain(value) for key, value in source.items()}
            return _named_array_sheets(Path(IN_MEMORY), arrays, None)
        parts = source
    elif _is_pair(source) and all(_is_pair(p) and getattr(p[0], "ndim", 0) > 2 for p in source):
        parts = dict(zip(("train", "test"), source, strict=True))  # as Keras loads them
    return [
        _sheet(Path(f"{IN_MEMORY} {key}"), part, reading, observer) for key, part in parts.items()
    ]


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _named_array_sheets(source: Path, arrays: Mapping[str, Any], version: object) -> list[Sheet]:
    """A sheet for each split, with a column for each array that is as long as its images."""
    by_split: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, values in arrays.items():
        header = "_".join(word for word in key.split("_") if not split_in(word))
        by_split[split_in(key) or "all"][header] = values
    sheets = []
    for split, named in by_split.items():
        if stacks := [key for key, values in named.items() if getattr(values, "ndim", 0) > 2]:
            images = named.pop(next((k for k in stacks if "mask" not in k), stacks[0]))
            columns = {
                k: v for k, v in named.items() if _length(v) == len(images) and k not in stacks
            }
            sheets.append(_array_sheet(source / split, images, columns, version))
    if not sheets:
        raise UserError(
            f"{source} holds {first_few([*arrays], 6) or 'nothing'}. It needs images and labels, "
            "or train_images and train_labels, with the same for val and test if there are any."
        )
    return sheets


def _sheet(source: Path, part: Any, reading: Reading, observer: Observer) -> Sheet:
    if _is_pair(part):
        images, labels = map(_plain, part)
        if _length(images) != _length(labels) or not _length(images):
            raise UserError(
                f"{source} has {_length(images):,} images and {_length(labels):,} labels."
            )
        columns = (
            {n: labels[n] for n in labels.columns}
            if hasattr(labels, "columns")
            else {"label": labels}
        )
        if isinstance(images, np.ndarray) and images.dtype.kind in "buif":
            return _array_sheet(source, images, columns, None)
        names, rows = ["image", *columns], zip(images, *columns.values(), strict=True)
        records = [dict(zip(names, row, strict=True)) for row in rows]
        return _dataset_sheet(source, "lists", records, reading, observer)
    if hasattr(part, "columns") and not hasattr(part, "features"):
        names = [*part.columns]
        rows = zip(*(list(part[name]) for name in names), strict=True)
        records = [dict(zip(map(str, names), row, strict=True)) for row in rows]
        return _dataset_sheet(source, "a data frame", records, reading, observer)
    if (
        isinstance(part, np.ndarray | str | bytes)
        or not hasattr(part, "__getitem__")
        or not hasattr(part, "__len__")
    ):
        raise UserError(f"{ACCEPTED} This is a {type(part).__name__}.")
    return _dataset_sheet(source, "a dataset", part, reading, observer)


def _length(value: Any) -> int:
    return len(value) if isinstance(value, Sized) and getattr(value, "ndim", None) != 0 else 0


def _array_sheet(
    source: Path, images: np.ndarray, columns: Mapping[Any, Any], version: object
) -> Sheet:
    """Without a `version`, the images' content is one."""
    cube = images.ndim == 4 and len(set(images.shape[1:])) == 1 and images.shape[1] > 4
    try:
        if cube or images.ndim < 3 or not len(images):
            raise Unreadable
        Raster.of(images[0])
    except Unreadable:
        raise UserError(
            f"{source} has images of shape {images.shape} and type {images.dtype}. They must be "
            "numbers, N x H x W with any channels first or last, and no volumes."
        ) from None
    content = version or xxhash.xxh3_128_hexdigest(np.ascontiguousarray(images).data.cast("B"))
    version = content, images.shape, str(images.dtype)
    names = [f"{source.name}#{row}" for row in range(len(images))]
    embedded = Embedded("image", _by_row(lambda row: Raster.of(images[row])), version)
    return Sheet.of(source, "arrays", {**columns, "image": names}, embedded)


def _dataset_sheet(
    source: Path, kind: str, dataset: Any, reading: Reading, observer: Observer
) -> Sheet:
    """Each item is read once now, for its label and its content, and once when it is decoded."""
    records, running, column = [], xxhash.xxh3_128(), ""
    for row in range(len(dataset)):
        record = _record(dataset[row])
        if not row:
            pictured = [key for key, value in record.items() if _is_picture(value)]
            column = (
                reading.path_column if reading.path_column in pictured else "".join(pictured[:1])
            )
        if column:
            running.update(_content(_picture(record.get(column))))
            record = {k: v for k, v in record.items() if not _is_picture(v)}
            record[column] = f"{source.name}#{row}"
        records.append({key: _class_name(dataset, key, value) for key, value in record.items()})
        observer.progress("Reading", row + 1, len(dataset))
        observer.check_stop()
    if not column:
        return Sheet.of_records(source, kind, records)
    lock = threading.Lock()  # the user's dataset need not bear threads

    def picture(row: int) -> Picture:
        with lock:
            return _picture(_record(dataset[row]).get(column))

    embedded = Embedded(column, _by_row(picture), running.hexdigest())
    return Sheet.of_records(source, kind, records, embedded)


def _by_row(picture: Callable[[int], Picture]) -> Callable[[str], Picture]:
    return lambda name: picture(int(name.rpartition("#")[2]))


def _record(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(key): _plain(value) for key, value in item.items()}
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise UserError(f"{ACCEPTED} This one's items are of the type {type(item).__name__}.")
    return {"image": _plain(item[0]), "label": _plain(item[1])}


def _plain(value: Any) -> Any:
    """A tensor as an array."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return (value.float() if value.is_floating_point() else value).numpy()


def _is_picture(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value.get("bytes"))
    return isinstance(value, bytes | Image.Image) or (
        isinstance(value, np.ndarray) and value.ndim > 1
    )


def _picture(value: Any) -> Picture:
    """A copy, since a dataset may refill or close what it gave. No picture is an empty file."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if not _is_picture(value):
        return b""
    if isinstance(value, Image.Image | np.ndarray):
        try:
            return value.copy()
        except OSError:
            return b""
    return bytes(value["bytes"] if isinstance(value, dict) else value)


def _content(picture: Picture) -> bytes:
    if isinstance(picture, Image.Image):
        return (
            ascii((picture.mode, picture.size, picture.getpalette())).encode() + picture.tobytes()
        )
    if isinstance(picture, np.ndarray):
        return ascii((picture.shape, picture.dtype)).encode() + picture.tobytes()
    return picture if isinstance(picture, bytes) else ascii((picture, stamp(str(picture)))).encode()


def _class_name(dataset: Any, key: str, value: Any) -> Any:
    """By torchvision's `classes`, or by Hugging Face's `features`."""
    feature = (
        (getattr(dataset, "features", None) or {}).get(key)
        if hasattr(dataset, "column_names")
        else None
    )
    names = getattr(getattr(feature, "feature", feature), "names", None)
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if key == "label" and names is None and isinstance(value, int):
        while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):  # torch's Subset
            dataset = dataset.dataset
        renumbered = getattr(dataset, "target_transform", None)
        names = None if renumbered else getattr(dataset, "classes", None)
    return class_names(value, list(names)) if names is not None else value
