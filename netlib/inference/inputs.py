"""All that a caller may pass as images, turned into what the decoder takes."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from netlib.base.errors import UserError
from netlib.base.observer import SILENT
from netlib.config.settings import cache_folder
from netlib.data.formats.opening import MOST_PICTURE_BANDS, Picture
from netlib.data.sources.archives import is_archive, unpacked
from netlib.data.sources.walk import image_names


class _Unpacked(str):
    """A path in the cache."""

    address: str  # as if the archive were a folder


def address_of(picture: Picture) -> str:
    """What the user knows it by. Empty for one in memory."""
    return getattr(picture, "address", picture) if isinstance(picture, str) else ""


def pictures_in(images: Any, bands: int = 3) -> Iterator[Picture]:
    """Of one image, a folder, a batch, or any iterable of these, for a model with `bands`."""
    cube = isinstance(images, np.ndarray) and images.ndim == 3
    if cube and bands <= MOST_PICTURE_BANDS < images.shape[2]:
        raise UserError(
            f"An array of shape {images.shape} may be one image with its channels first, or "
            "several grey ones. Pass [array] for the first, and list(array) for the second."
        )
    return _flattened(images)


def _flattened(images: Any) -> Iterator[Picture]:
    if isinstance(images, _Unpacked):
        yield images
        return
    if (torch := sys.modules.get("torch")) and isinstance(images, torch.Tensor):
        tensor = images.detach().cpu()
        images = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(images, str | os.PathLike):
        path = os.path.expanduser(images)
        if os.path.isdir(path):
            yield from (os.path.join(path, name) for name in image_names(Path(path)))
        elif is_archive(Path(path)):
            yield from _in_archive(path)
        else:
            yield path
    elif isinstance(images, bytes | bytearray | memoryview):
        yield bytes(images)
    elif isinstance(images, Image.Image) or (
        isinstance(images, np.ndarray) and images.dtype.kind in "buif" and images.ndim != 4
    ):
        yield images
    elif hasattr(images, "read") and not isinstance(images, io.TextIOBase):
        yield images.read()
    elif isinstance(images, Iterable) and not isinstance(images, Mapping | io.TextIOBase):
        for item in images:
            pictures = _flattened(item)
            yield from (
                pictures if isinstance(images, Sequence | np.ndarray) else map(_own, pictures)
            )
    else:
        raise UserError(
            "An image is a path, bytes, a Pillow image or an array, "
            f"not the type {type(images).__name__}."
        )


def _in_archive(archive: str) -> Iterator[Picture]:
    folder = unpacked(Path(archive).absolute(), cache_folder(""), SILENT)
    for name in image_names(folder):
        member = _Unpacked(folder / name)
        member.address = os.path.join(archive, name)
        yield member


def _own(picture: Picture) -> Picture:
    """Decoding comes later, when an iterator may have refilled or closed what it yielded."""
    if isinstance(picture, np.ndarray | Image.Image):
        with contextlib.suppress(Exception):  # the decoder will say what is wrong with it
            return picture.copy()
    return picture
