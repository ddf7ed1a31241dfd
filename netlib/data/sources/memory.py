"""Images that are in memory already: arrays, .npz files, data frames and indexable datasets."""

import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence, Sized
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

IMAGE_KEYS, LABEL_KEYS = (
    {"x", "image", "images", "imgs", "data"},
    {"y", "label", "labels", "targets"},
)
ACCEPTED = (
    "data takes a name, a path, (images, labels), a data frame, a dataset of (image, label) "
    "pairs, or a dict of train, val and test with one of the last three each."
)


def npz_sheets(path: Path) -> list[Sheet]:
    """As MedMNIST saves them (train_images, train_labels), or Keras (x_train, y_train)."""
    try:
        with np.load(path, allow_pickle=False) as file:
            pairs = _array_pairs(file.files, path)
            arrays = {split: (file[x], file[y]) for split, (x, y) in pairs.items()}
    except (UserError, MemoryError):
        raise
    except Exception as error:  # zip's, zlib's and NumPy's own
        cause = "it holds pickles, which are never loaded" if "pickle" in str(error) else error
        raise UserError(f"{path} is damaged or not an .npz of plain arrays: {cause}") from None
    version = str(path), stamp(path)
    return [_pair_sheet(path / split, *pair, version) for split, pair in arrays.items()]


def object_sheets(source: Any, reading: Reading, observer: Observer) -> list[Sheet]:
    parts: Mapping[str, Any] = {"all": source}
    if isinstance(source, Mapping):
        keys = [*map(str, source)]
        if keys and all(map(split_named, keys)):
            parts = source
        else:
            pairs = _array_pairs(keys, "The dict")
            parts = {split: (source[x], source[y]) for split, (x, y) in pairs.items()}
    return [
        _sheet(Path(f"{IN_MEMORY} {split}"), part, reading, observer)
        for split, part in parts.items()
    ]


def _array_pairs(keys: Sequence[str], source: object) -> dict[str, tuple[str, str]]:
    images, labels = (
        {split_in(key) or "all": key for key in keys if kinds & {*re.split(r"[\W_]", key.lower())}}
        for kinds in (IMAGE_KEYS, LABEL_KEYS)
    )
    if not (splits := [split for split in images if split in labels]):
        raise UserError(
            f"{source} holds {first_few(keys, 6) or 'nothing'}. It needs images and labels, or "
            "train_images and train_labels, with the same for val and test if there are any."
        )
    return {split: (images[split], labels[split]) for split in splits}


def _sheet(source: Path, part: Any, reading: Reading, observer: Observer) -> Sheet:
    if isinstance(part, tuple | list) and len(part) == 2:
        images, labels = map(_plain, part)
        if isinstance(images, np.ndarray) and images.dtype.kind in "buif":
            content = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(images).data.cast("B"))
            return _pair_sheet(source, images, labels, (content, images.shape, str(images.dtype)))
        _check_lengths(source, images, labels)
        return _dataset_sheet(
            source, "lists", [*zip(images, labels, strict=True)], reading, observer
        )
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


def _check_lengths(source: Path, images: Any, labels: Any) -> None:
    counts = [
        len(p) if isinstance(p, Sized) and getattr(p, "ndim", None) != 0 else 0
        for p in (images, labels)
    ]
    if counts[0] != counts[1] or not counts[0]:
        raise UserError(f"{source} has {counts[0]:,} images and {counts[1]:,} labels.")


def _pair_sheet(source: Path, images: np.ndarray, labels: Any, version: object) -> Sheet:
    _check_lengths(source, images, labels)
    cube = images.ndim == 4 and len(set(images.shape[1:])) == 1 and images.shape[1] > 4
    try:
        if cube or images.ndim < 3:
            raise Unreadable
        Raster.of(images[0])
    except Unreadable:
        raise UserError(
            f"{source} has images of shape {images.shape} and type {images.dtype}. They must be "
            "numbers, N x H x W with any channels first or last, and no volumes."
        ) from None
    labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
    names = [f"{source.name}#{row}" for row in range(len(images))]
    embedded = Embedded("image", _by_row(lambda row: Raster.of(images[row])), version)
    return Sheet.of(source, "arrays", {"image": names, "label": labels}, embedded)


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
        names = getattr(getattr(dataset, "dataset", dataset), "classes", None)
    return class_names(value, list(names)) if names is not None else value
