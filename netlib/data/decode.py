"""The one way a file, or a picture in memory, becomes pixels, for training and prediction alike."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import ExifTags, Image, ImageOps

from netlib.base.errors import counted
from netlib.data.formats.opening import Picture, opened
from netlib.data.formats.raster import Raster, Scale, Unreadable

BACKGROUND = "white"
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
# Orientations that swap the axes, and those that bring the file's last row or column to that side.
TURNED, ENDING_LEFT, ENDING_ON_TOP = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)
VIEWED = (1, 3)  # channels, into which any ordinary picture can be turned
THUMBNAIL = 32  # the side of the grey miniature by which near-copies are found
LEAST_FOR_A_THUMBNAIL = 44  # a JPEG that was reduced further is decoded again
CLOSE_MARGIN = 2  # times the size. A JPEG that is reduced further loses detail that resizing keeps
WHOLE, QUALITY = "whole", 90
LONGEST_SIDE = 8  # of a WHOLE picture, times the size

Layers = list[Image.Image]  # one grey or RGB picture, or a grey one for each band
Box = tuple[float, float, float, float]  # left, top, right, bottom


class Header(NamedTuple):
    side: int  # the shorter one
    channels: int


@dataclass(frozen=True)
class Shape:
    """What every image of a run is brought to."""

    size: int
    channels: int = 0  # until the files have been seen
    fit: str = "stretch"  # or crop, or pad; or WHOLE, for a JPEG of at most size x size pixels
    white: float = 0.0  # in images of over 8 bits, the value that becomes 255. 0 until it is known
    interpolation: str = "bilinear"
    black: float = 0.0
    decoding: str = "close"  # or rough, or exact

    @property
    def scale(self) -> Scale:
        return Scale(self.black, self.white)

    @property
    def dimensions(self) -> tuple[int, int, int]:
        return (self.size, self.size, self.channels)


class Decoded(NamedTuple):
    pixels: Any  # uint8, size x size x channels; or the bytes of a WHOLE picture
    thumbnail: np.ndarray | int  # 0 unless it was asked for
    digest: int  # of the picture before it was resized
    area: int  # of the picture in the file
    reduced: bool  # the digest is of a JPEG decoded below its full size
    black: float  # the values that became 0 and 255; both 0 for an 8-bit image
    white: float
    content: int  # a digest of a JPEG's bytes, which no size changes; else 0
    channels: int  # of the picture in the file


class Chunk(NamedTuple):
    pixels: np.ndarray  # one for each `Decoded`
    thumbnails: np.ndarray
    records: np.ndarray  # the rest of each `Decoded`
    unreadable: dict[int, str]  # why, by row


RECORD = np.dtype(
    [
        ("digest", "<u8"),
        ("area", "<u4"),
        ("reduced", "?"),
        ("black", "<f8"),
        ("white", "<f8"),
        ("content", "<u8"),
        ("channels", "<u2"),
    ]
)


def decode_all(pictures: Sequence[Picture], shape: Shape, with_thumbnails: bool = False) -> Chunk:
    """An unreadable picture leaves a black row and its reason."""
    pixels: np.ndarray = np.zeros((len(pictures), *shape.dimensions), np.uint8)
    if shape.fit == WHOLE:
        pixels = np.full(len(pictures), b"", object)
    thumbnails = np.zeros((len(pictures), THUMBNAIL, THUMBNAIL), np.uint8)
    records = np.zeros(len(pictures), RECORD)
    unreadable = {}
    for row, picture in enumerate(pictures):
        try:
            decoded = decode(picture, shape, with_thumbnails)
            pixels[row], thumbnails[row], records[row] = *decoded[:2], decoded[2:]
        except Unreadable as reason:
            unreadable[row] = str(reason)
    return Chunk(pixels, thumbnails, records, unreadable)


def decode(given: Picture, shape: Shape, with_thumbnail: bool = False) -> Decoded:
    with opened(given, shape.channels, shape.scale) as image:
        area, content = image.width * image.height, _jpeg_digest(image)
        box = _reduce(image, shape) if isinstance(image, Image.Image) else None
        reduced = image.width * image.height < area
        layers, scale = _as_seen(image, shape.channels, shape.scale)
        pixels = [
            shrunk(layer, shape) if shape.fit == WHOLE else resized(layer, shape, box)
            for layer in layers
        ]
        whole = pixels[0] if len(layers) == 1 else np.concatenate(pixels, 2)
        facts = _digest(layers), area, reduced, *scale, content, _channels(image)
    if not with_thumbnail:
        return Decoded(whole, 0, *facts)
    if reduced and min(layers[0].size) < LEAST_FOR_A_THUMBNAIL:
        larger = replace(shape, size=LEAST_FOR_A_THUMBNAIL, decoding="rough")
        return Decoded(whole, decode(given, larger, True).thumbnail, *facts)
    if shape.fit == "stretch" and 3 * THUMBNAIL <= shape.size < min(layers[0].size):
        layers = [Image.fromarray(values.squeeze()) for values in pixels]  # as good, and smaller
    return Decoded(whole, _thumbnail(layers), *facts)


def _reduce(image: Image.Image, shape: Shape) -> Box | None:
    """Have a JPEG decoded as small as `shape` allows. Gives the upright part that it will fill."""
    if shape.decoding == "exact":
        return None
    rough = shape.decoding == "rough"
    least = shape.size if rough else CLOSE_MARGIN * shape.size
    drafted = image.draft(None, (least, least))  # does nothing to one that is loaded
    if not drafted or rough or drafted[1][2:] == image.size:
        return None
    orientation = _orientation(image)
    turned = -1 if orientation in TURNED else 1
    (width, height), (columns, rows) = drafted[1][2:][::turned], image.size[::turned]
    left = columns - width if orientation in ENDING_LEFT else 0
    top = rows - height if orientation in ENDING_ON_TOP else 0
    return left, top, left + width, top + height


def full_digest(picture: Picture) -> int:
    with opened(picture) as image:
        return _digest(_as_seen(image, 3, Scale())[0])


def peek(picture: Picture) -> Header | None:
    """Mostly without decoding it. None if it is unreadable."""
    try:
        with opened(picture) as image:
            return Header(min(image.width, image.height), _channels(image))
    except Unreadable:
        return None


def _channels(image: Image.Image | Raster) -> int:
    if isinstance(image, Raster):
        return image.channels
    return 1 if image.mode.split(";")[0] in GREY_MODES else 3


def resized(picture: Image.Image, shape: Shape, box: Box | None = None) -> np.ndarray:
    square, smooth = (shape.size, shape.size), Image.Resampling[shape.interpolation.upper()]
    left, top, right, bottom = box = box or (0, 0, *picture.size)
    sides = right - left, bottom - top
    if shape.fit == "crop":
        across, down = ((side - min(sides)) / 2 for side in sides)
        picture = picture.resize(
            square, smooth, (left + across, top + down, right - across, bottom - down)
        )
    elif shape.fit == "pad":
        width, height = (max(1, round(side * shape.size / max(sides))) for side in sides)
        picture = ImageOps.pad(picture.resize((width, height), smooth, box), square, color="black")
    else:
        gap = None if shape.decoding == "exact" else 3.0
        picture = picture.resize(square, smooth, box, gap)
    return np.asarray(_in_mode(picture, shape)).reshape(*square, -1)


def shrunk(picture: Image.Image, shape: Shape) -> Any:
    """A JPEG with the picture's aspect, and never more pixels than it has."""
    share = min(1, shape.size / math.sqrt(picture.width * picture.height))
    width, height = (min(LONGEST_SIDE * shape.size, math.ceil(share * s)) for s in picture.size)
    picture = picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3.0)
    _in_mode(picture, shape).save(content := io.BytesIO(), "JPEG", quality=QUALITY, comment=b"")
    return content.getvalue()


def _in_mode(picture: Image.Image, shape: Shape) -> Image.Image:
    mode = "RGB" if shape.channels == 3 else "L"
    return picture if picture.mode == mode else picture.convert(mode)


def _as_seen(image: Image.Image | Raster, channels: int, scale: Scale) -> tuple[Layers, Scale]:
    """Upright, opaque and of 8 bits, as a viewer shows it, with the scale that this took."""
    used = Scale()
    if isinstance(image, Raster):
        orientation = image.orientation
    else:
        image.load()
        orientation = _orientation(image)
        if image.mode[0] in "IF":
            image = Raster.of(np.atleast_3d(np.asarray(image)))
    _check_bands(image, channels)
    if isinstance(image, Image.Image):
        layers = [_opaque(image)]
    else:
        values, used = image.eight_bit(channels, scale)
        if channels not in VIEWED or values.shape[2] == 1:
            layers = [Image.fromarray(band) for band in values.transpose(2, 0, 1)]
        else:
            layers = [_opaque(Image.fromarray(values))]
    if orientation in UPRIGHT:
        layers = [layer.transpose(UPRIGHT[orientation]) for layer in layers]
    return layers, used


def _check_bands(image: Image.Image | Raster, channels: int) -> None:
    if isinstance(image, Raster):
        bands, viewable = image.bands, image.rgb or image.bands - image.alpha in VIEWED
        if bands == channels:
            return
    else:
        bands, viewable = 1 if image.mode in GREY_MODES else 3, True
    if not (viewable and channels in VIEWED):
        raise Unreadable(f"it has {counted(bands, 'band')}, not {channels}")


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # broken EXIF must not cost the picture
        return 1


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _jpeg_digest(image: Image.Image | Raster) -> int:
    file = getattr(image, "fp", None)  # none once it is loaded
    if file is None or getattr(image, "format", "") not in ("JPEG", "MPO"):
        return 0
    file.seek(0)
    return xxhash.xxh3_64_intdigest(file.read())


def _thumbnail(layers: Layers) -> np.ndarray:
    """Of the whole picture, so that it is much the same for every model."""
    square, smooth = (THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR
    small = [layer.convert("L").resize(square, smooth, reducing_gap=2.0) for layer in layers]
    return np.asarray(small[0]) if len(small) == 1 else np.mean(np.array(small), 0).astype(np.uint8)


def _digest(layers: Layers) -> int:
    if len(layers) == 1 and layers[0].mode != "RGB":
        layers = [layers[0].convert("RGB")]
    content = b"".join(layer.tobytes() for layer in layers)
    return xxhash.xxh3_64_intdigest(content, seed=layers[0].width)
