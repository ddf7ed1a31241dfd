"""Opening a picture of any kind, by its content, within a limit on its size."""

import contextlib
import functools
import io
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from netlib.data.formats import deep, dicom
from netlib.data.formats.raster import OVERSHOOT, Raster, Scale, Unreadable

MAX_PIXELS = 300_000_000
MOST_PICTURE_BANDS = 4  # with more, an array holds readings rather than colours
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .avif .heic .heif .pgm .ppm".split()
).union(dicom.SUFFIXES)
# Naming the formats keeps out those that Pillow hands to other programs, such as EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
NORMALISED_REACH = 8  # floats up to here are no picture from 0 to 255
EIGHT_BIT = Scale()

Picture = str | bytes | Image.Image | np.ndarray | Raster  # a path, a file's content, or pixels
_LOADING = threading.Lock()  # a caller may pass one lazy Pillow image twice


@contextlib.contextmanager
def opened(
    picture: Picture, bands: int = 0, scale: Scale = EIGHT_BIT
) -> Iterator[Image.Image | Raster]:
    """An array is read in the light of the `bands` and `scale` that the model has."""
    image: Image.Image | Raster
    try:
        with _PIXEL_LIMIT, contextlib.ExitStack() as held:
            if isinstance(picture, str | bytes):
                image = _identified(held.enter_context(_file(picture)))
            elif isinstance(picture, np.ndarray):
                image = _from_array(picture, bands, scale)
            else:
                image = picture
                if isinstance(picture, Image.Image):
                    with _LOADING:
                        picture.load()
            if not image.width * image.height:
                raise Unreadable("no pixels")
            layers = image.bands / MOST_PICTURE_BANDS if isinstance(image, Raster) else 1
            if image.width * image.height * max(1, layers) > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise Unreadable(f"past the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable("not an image") from None
    except Exception as error:  # the decoders raise many types on damaged input
        cause = " ".join(str(error).split()) or type(error).__name__
        raise Unreadable(f"damaged or unreadable: {cause}") from None


class _PixelLimit:
    """Pillow's limit is global, so ours stands only while a picture of ours is open."""

    def __init__(self) -> None:
        self._lock, self._open = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._open:
                self._theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._open += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._open -= 1
            if not self._open:
                Image.MAX_IMAGE_PIXELS = self._theirs


_PIXEL_LIMIT = _PixelLimit()


def _file(picture: str | bytes) -> BinaryIO:
    if isinstance(picture, bytes):
        return io.BytesIO(picture)
    if not os.path.isfile(picture):
        raise Unreadable("no such file")
    return open(picture, "rb")


def _from_array(values: np.ndarray, bands: int, scale: Scale) -> Raster:
    raster = Raster.of(values, bands)
    readings = scale.white not in (0, 1) or scale.black or raster.bands > MOST_PICTURE_BANDS
    if readings or values.dtype in (np.uint8, bool):
        return raster
    top = 1 if values.dtype.kind == "f" and values.max() <= NORMALISED_REACH else 255
    if not values.min() >= -OVERSHOOT * top or (top == 1 and values.max() > 1 + OVERSHOOT):
        raise Unreadable("pixels go from 0 to 1 or from 0 to 255: pass them unnormalised")
    if values.dtype.kind == "f" and values.max() <= top * (1 + OVERSHOOT):
        return replace(raster, scale=Scale(0, top))
    return raster


def _identified(file: BinaryIO) -> Image.Image | Raster:
    start, raster = file.read(dicom.MARK_AT + len(dicom.MARK)), None
    file.seek(0)
    if not start:
        raise Unreadable("empty file")
    if start[dicom.MARK_AT :] == dicom.MARK:
        raster = dicom.dicom_raster(file)
    elif start.startswith(deep.TIFF_STARTS):
        raster = deep.tiff_raster(file)
    elif start.startswith(deep.PNG_START):
        raster = deep.png_raster(file)
    elif header := deep.DEEP_PPM.match(start):
        raster = deep.ppm_raster(file, header)
    if raster:
        return raster
    file.seek(0)
    heic = start[4:].startswith(HEIC_BRANDS) and _heic_installed()
    try:
        return Image.open(file, formats=(*FORMATS, "HEIF") if heic else FORMATS)
    except UnidentifiedImageError:
        if start[4:].startswith(HEIC_BRANDS) and not heic:
            raise Unreadable("HEIC needs an extra: pip install '.[heic]'") from None
        raise


@functools.cache
def _heic_installed() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True
