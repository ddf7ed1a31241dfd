"""The one way a file, or a picture in memory, becomes pixels, for training and prediction alike."""

import contextlib
import functools
import io
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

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
MOST_BANDS = 4
OVERSHOOT = 0.3  # the share of their range by which a sharp resize can take pixels past it
NORMALISED_REACH = 8  # floats up to here are no picture from 0 to 255

Picture = str | bytes | Image.Image | np.ndarray  # a path, a file's content, or pixels
_LOADING = threading.Lock()  # a caller may pass one lazy Pillow image twice


class Unreadable(Exception):
    """The file gives no image. The message says why."""


@dataclass(frozen=True)
class Shape:
    """What every image of a run is brought to."""

    size: int
    channels: int = 0  # until the files have been seen
    fit: str = "stretch"  # or crop, or pad
    white: float = 0.0  # in images of over 8 bits, the least value that may count as white
    interpolation: str = "bilinear"

    @property
    def dimensions(self) -> tuple[int, int, int]:
        return (self.size, self.size, self.channels)


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8, size x size x channels
    digest: int  # of the picture before it was resized
    area: int  # of the picture in the file
    reduced: bool  # the digest is of a JPEG decoded below its full size
    white: float  # the value that became 255, or 0 for an 8-bit image
    content: int  # a digest of a JPEG's bytes, which no size changes; else 0


class Chunk(NamedTuple):
    pixels: np.ndarray  # uint8, N x size x size x channels
    records: np.ndarray  # the rest of each `Decoded`
    unreadable: dict[int, str]  # why, by row


RECORD = np.dtype(
    [("digest", "<u8"), ("area", "<u4"), ("reduced", "?"), ("white", "<f8"), ("content", "<u8")]
)


def decode_all(pictures: Sequence[Picture], shape: Shape) -> Chunk:
    """An unreadable picture leaves a black row and its reason."""
    pixels = np.zeros((len(pictures), *shape.dimensions), np.uint8)
    records = np.zeros(len(pictures), RECORD)
    unreadable = {}
    for row, picture in enumerate(pictures):
        try:
            decoded = decode(picture, shape)
            pixels[row], records[row] = decoded.pixels, decoded[1:]
        except Unreadable as reason:
            unreadable[row] = str(reason)
    return Chunk(pixels, records, unreadable)


def decode(given: Picture, shape: Shape) -> Decoded:
    with _opened(given, shape.white) as image:
        area, content = image.width * image.height, _jpeg_digest(image)
        image.draft(None, (shape.size, shape.size))  # does nothing to one that is loaded
        reduced = image.width * image.height < area
        picture, white = _as_seen(image, shape.white)
        return Decoded(resized(picture, shape), _digest(picture), area, reduced, white, content)


def full_digest(picture: Picture) -> int:
    with _opened(picture) as image:
        return _digest(_as_seen(image)[0])


def peek(path: str) -> tuple[int, bool] | None:
    """The shorter side and whether the image is grey, from its header. None if unreadable."""
    try:
        with _opened(path) as image:
            return min(image.size), image.mode.split(";")[0] in GREY_MODES
    except Unreadable:
        return None


def resized(picture: Image.Image, shape: Shape) -> np.ndarray:
    square, smooth = (shape.size, shape.size), Image.Resampling[shape.interpolation.upper()]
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
def _opened(picture: Picture, least_white: float = 0.0) -> Iterator[Image.Image]:
    try:
        with _PIXEL_LIMIT, contextlib.ExitStack() as held:
            if isinstance(picture, np.ndarray):
                image = _from_array(picture, least_white)
            elif isinstance(picture, Image.Image):
                with _LOADING:
                    picture.load()
                image = picture
            else:
                image = held.enter_context(_identified(held.enter_context(_file(picture))))
            if not image.width * image.height:
                raise Unreadable("no pixels")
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
        raise Unreadable(f"damaged or unreadable: {str(error) or type(error).__name__}") from None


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


def _from_array(values: np.ndarray, least_white: float) -> Image.Image:
    if values.ndim == 3 and values.shape[0] <= MOST_BANDS < values.shape[2]:
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.ndim not in (2, 3) or values.shape[2:] > (MOST_BANDS,) or not values.size:
        raise Unreadable(f"an array of shape {values.shape} is not one image")
    if values.dtype in (np.uint8, bool):
        return Image.fromarray(
            values.astype(np.uint8) * np.uint8(255 if values.dtype == bool else 1)
        )
    if least_white <= 1:  # else the model was trained on raw readings, and these are some more
        top = 1 if values.dtype.kind == "f" and values.max() <= NORMALISED_REACH else 255
        if not values.min() >= -OVERSHOOT * top or (top == 1 and values.max() > 1 + OVERSHOOT):
            raise Unreadable("pixels go from 0 to 1 or from 0 to 255: pass them unnormalised")
        if values.dtype.kind == "f" and values.max() <= top * (1 + OVERSHOOT):
            values, least_white = values.clip(0, top), top
    return _eight_bit(values, least_white)[0]


def _identified(file: BinaryIO) -> Image.Image:
    start = file.read(12)
    file.seek(0)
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


def _jpeg_digest(image: Image.Image) -> int:
    file = getattr(image, "fp", None)  # none once it is loaded
    if file is None or image.format not in ("JPEG", "MPO"):
        return 0
    file.seek(0)
    return xxhash.xxh3_64_intdigest(file.read())


def _digest(picture: Image.Image) -> int:
    colour = picture if picture.mode == "RGB" else picture.convert("RGB")
    return xxhash.xxh3_64_intdigest(colour.tobytes(), seed=picture.width)
