"""The one way a file becomes pixels, for training and prediction alike."""

import contextlib
import functools
import io
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 300_000_000
BACKGROUND = "white"
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .avif .heic .heif .pgm .ppm".split()
)
# Naming the formats keeps out those that Pillow hands to other programs, such as EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
GREY_MODES = ("1", "L", "LA", "I", "F")
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", module=r"PIL\.")


class Unreadable(Exception):
    """The file gives no image. The message says why."""


@dataclass(frozen=True)
class Shape:
    """What every image of a run is brought to."""

    size: int
    channels: int = 0  # until the files have been seen
    fit: str = "stretch"  # or crop, or pad
    white: float = 0.0  # in images of over 8 bits, the least value that may count as white

    @property
    def dimensions(self) -> tuple[int, int, int]:
        return (self.size, self.size, self.channels)


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8, size x size x channels
    digest: int  # of the picture before it was resized
    area: int  # of the picture in the file
    reduced: bool  # the digest is of a JPEG decoded below its full size
    white: float  # the value that became 255, or 0 for an 8-bit image


def decode(path: str, shape: Shape) -> Decoded:
    with _opened(path) as image:
        area = image.width * image.height
        image.draft(None, (shape.size, shape.size))
        reduced = image.width * image.height < area
        picture, white = _as_seen(image, shape.white)
        return Decoded(resized(picture, shape), _digest(picture), area, reduced, white)


def full_digest(path: str) -> int:
    with _opened(path) as image:
        return _digest(_as_seen(image)[0])


def peek(path: str) -> tuple[int, bool] | None:
    """The shorter side and whether the image is grey, from its header. None if unreadable."""
    try:
        with _opened(path) as image:
            return min(image.size), image.mode.split(";")[0] in GREY_MODES
    except Unreadable:
        return None


def resized(picture: Image.Image, shape: Shape) -> np.ndarray:
    square, smooth = (shape.size, shape.size), Image.Resampling.BILINEAR
    if shape.fit == "crop":
        picture = ImageOps.fit(picture, square, smooth)
    elif shape.fit == "pad":
        width, height = (max(1, round(s * shape.size / max(picture.size))) for s in picture.size)
        picture = ImageOps.pad(picture.resize((width, height), smooth), square, color="black")
    else:
        picture = picture.resize(square, smooth, reducing_gap=3.0)
    picture = picture.convert("L" if shape.channels == 1 else "RGB")
    return np.asarray(picture).reshape(shape.dimensions)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        if not os.path.isfile(path):
            raise Unreadable("no such file")
        with open(path, "rb") as file, _identified(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise Unreadable(f"past the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable("not an image") from None
    except Exception as error:  # Pillow's plug-ins raise many types on damaged input
        raise Unreadable(f"damaged or unreadable: {error}") from None


def _identified(file: io.BufferedReader) -> Image.Image:
    start = file.peek(12)
    if not start:
        raise Unreadable("empty file")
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


def _as_seen(image: Image.Image, least_white: float = 0.0) -> tuple[Image.Image, float]:
    """The picture as a viewer shows it (upright, opaque, 8-bit grey or RGB), and its white."""
    image.load()
    try:
        turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # broken EXIF must not cost the picture
        turn = None
    white = 0.0
    if image.mode[0] in "IF":
        image, white = _eight_bit(np.asarray(image), least_white)
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn), white


def _eight_bit(values: np.ndarray, least_white: float) -> tuple[Image.Image, float]:
    """Scale by the smallest usual bit depth that holds the image: files do not record it."""
    depths = (0, 8, 12, 16, 32) if values.dtype.kind == "f" else (8, 12, 16, 32)
    values = np.nan_to_num(values.astype(np.float32), posinf=0).clip(min=0)
    whites = [max(1, 2**depth - 1) for depth in depths]
    brightest = max(float(values.max()), least_white)
    white = float(next((white for white in whites if brightest <= white), brightest))
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8)), white


def _digest(picture: Image.Image) -> int:
    colour = picture if picture.mode == "RGB" else picture.convert("RGB")
    return xxhash.xxh3_64_intdigest(colour.tobytes(), seed=picture.width)
