"""TIFF, PNG and PPM files of which Pillow would drop bands or bits."""

import logging
import re
import struct
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from netlib.data.formats.raster import Raster

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_START, PNG_BANDS = b"\x89PNG", {2: 3, 4: 2, 6: 4}  # by colour type
BAND_AXES = "CQS"  # as tifffile names them: channels, an array's own, samples. Others are frames
INVERTED, GREY, RGB = 0, 1, 2  # TIFF's photometric interpretations
PREMULTIPLIED, ALPHA = 1, 2  # and its extra samples
# A top below 65535 is the file's own scale, which Pillow applies.
DEEP_PPM = re.compile(rb"P6\s+(?:#.*\s+)*(\d+)\s+(\d+)\s+65535\s")


def tiff_raster(file: BinaryIO) -> Raster | None:
    """None for an ordinary picture."""
    import tifffile

    logging.getLogger("tifffile").disabled = True  # it would print a line for each odd file
    try:
        series: Any = tifffile.TiffFile(file, name="image").series[0]
    except Exception:  # Pillow may yet read it, and else says what is wrong
        return None
    page, axes, shape = series.keyframe, series.axes, series.shape
    colour = page.photometric == RGB
    kept = [
        at for at, axis in enumerate(axes) if axis in "YXS" or (axis in BAND_AXES and not colour)
    ]
    kept, ordinary = kept[-3:], page.bitspersample <= 8
    if "Q" in axes and len(kept) == 3:  # an array, saved without a word on its axes
        shorter = min(kept[-1], kept[0], key=shape.__getitem__)
        kept.sort(key=lambda at: at == shorter)
    else:
        kept.sort(key=lambda at: axes[at] in BAND_AXES)
    height, width, bands, *_ = (*(shape[at] for at in kept), 1)
    inverted = page.photometric == INVERTED and not ordinary
    if (page.photometric not in (GREY, RGB) and not inverted) or (
        ordinary and bands == (3 if colour else 1)
    ):
        return None
    if ordinary and PREMULTIPLIED in page.extrasamples:
        return None

    def read() -> np.ndarray:
        # The first frame needs no other page, unless its bands are pages too.
        whole = (page if len(kept) == page.ndim else series).asarray(maxworkers=1)
        last = range(-len(kept), 0)
        whole = np.moveaxis(whole, [at - len(shape) for at in kept], last)
        values = np.asarray(whole[(0,) * (whole.ndim - len(kept))])
        return (
            np.where(values == page.nodata, 0, values) if page.nodata and not ordinary else values
        )

    alpha = bands == (4 if colour else 2) and bool({PREMULTIPLIED, ALPHA} & {*page.extrasamples})
    turn = page.tags.valueof("Orientation", 1)
    return Raster(width, height, bands, read, colour, alpha, inverted, turn)


def png_raster(file: BinaryIO) -> Raster | None:
    """None unless it has several bands of 16 bits."""
    width, height, bits, kind = struct.unpack(">16xIIBB", file.read(26))
    if bits != 16 or kind not in PNG_BANDS:
        return None
    import imagecodecs

    file.seek(0)
    content, bands = file.read(), PNG_BANDS[kind]
    turn = 1
    if b"eXIf" in content:
        turn = Image.open(file, formats=["PNG"]).getexif().get(ExifTags.Base.Orientation, 1)

    def read() -> np.ndarray:
        return np.asarray(imagecodecs.png_decode(content))[..., :bands]

    return Raster(width, height, bands, read, bands > 2, bands != 3, orientation=turn)


def ppm_raster(file: BinaryIO, header: re.Match[bytes]) -> Raster:
    width, height = map(int, header.groups())
    return Raster(
        width,
        height,
        3,
        lambda: np.frombuffer(file.read(), ">u2", 3 * width * height, header.end()),
    )
