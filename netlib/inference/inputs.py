"""All that a caller may pass as images, turned into what the decoder takes."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from netlib.base.errors import UserError
from netlib.data.decode import MOST_BANDS, Picture
from netlib.data.sources.walk import image_names


def pictures_in(images: Any) -> Iterator[Picture]:
    """Of one image, a folder, a batch, or any iterable of these."""
    if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] > MOST_BANDS:
        raise UserError(
            f"An array of shape {images.shape} may be one image with its channels first, or "
            "several grey ones. Pass [array] for the first, and list(array) for the second."
        )
    return _flattened(images)


def _flattened(images: Any) -> Iterator[Picture]:
    if isinstance(images, Tensor):
        tensor = images.detach().cpu()
        images = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(images, str | os.PathLike):
        path = os.path.expanduser(images)
        if os.path.isdir(path):
            yield from (os.path.join(path, name) for name in image_names(Path(path)))
        else:
            yield path
    elif isinstance(images, bytes | bytearray | memoryview):
        yield bytes(images)
    elif isinstance(images, Image.Image) or (
        isinstance(images, np.ndarray) and images.dtype.kind in "buif" and images.ndim != 4
    ):
        yield images
    elif hasattr(images, "read"):
        yield images.read()
    elif isinstance(images, Iterable):
        for item in images:
            yield from _flattened(item)
    else:
        raise UserError(
            "An image is a path, bytes, a Pillow image or an array, "
            f"not the type {type(images).__name__}."
        )
