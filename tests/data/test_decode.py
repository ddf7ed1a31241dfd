import io
import struct
import sys
import zlib
from dataclasses import replace

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from netlib.data.decode import Shape, decode
from netlib.data.formats import opening
from netlib.data.formats.raster import Unreadable
from tests.support import scene

COLOUR = Shape(16, 3)


def corners(size=32):
    """A picture that every flip and turn changes."""
    quarters = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [0, 0, 0]]], np.uint8)
    return Image.fromarray(quarters).resize((size, size), Image.Resampling.NEAREST)


def pixels_of(image, name="image.png", shape=COLOUR, **options):
    image.save(name, **options)
    return decode(name, shape).pixels.astype(int)


def assert_looks_like_corners(pixels):
    assert np.abs(pixels[3::9, 3::9] - np.asarray(corners(2))).max() < 25


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"])
def test_every_format_decodes_whatever_its_extension(kind):
    assert_looks_like_corners(pixels_of(corners(), "misnamed.JPG", format=kind))


def test_heic_decodes_with_the_extra_and_gets_a_hint_without(monkeypatch):
    pillow_heif.from_pillow(corners(64)).save("phone.heic", quality=95)
    assert_looks_like_corners(decode("phone.heic", COLOUR).pixels.astype(int))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(opening, "_heic_installed", opening._heic_installed.__wrapped__)
    with pytest.raises(Unreadable, match=r"pip install '\.\[heic\]'"):
        decode("phone.heic", COLOUR)


@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_eight_orientations_give_one_upright_picture(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # the inverse turn
    stored = corners()
    stored.info["exif"] = exif.tobytes()
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(stored)))
    exif[0x0112] = orientation
    assert_looks_like_corners(pixels_of(stored, f"turned.{kind}", exif=exif))


@given(*[st.integers(97, 400)] * 2, st.integers(1, 8), st.sampled_from(["stretch", "crop", "pad"]))
def test_a_jpeg_that_is_read_reduced_lies_where_the_whole_one_does(width, height, orientation, fit):
    (exif := Image.Exif())[0x0112] = orientation
    scene(0, (width, height)).save(file := io.BytesIO(), "JPEG", exif=exif, subsampling=0)
    whole, shape = ImageOps.exif_transpose(Image.open(file)), Shape(24, 3, fit)
    reduced = decode(file.getvalue(), shape)
    assert reduced.reduced
    assert np.abs(reduced.pixels.astype(int) - decode(whole, shape).pixels).mean() < 0.8
    exact = replace(shape, decoding="exact")
    assert np.array_equal(decode(file.getvalue(), exact).pixels, decode(whole, exact).pixels)


@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12"])
def test_broken_exif_keeps_the_picture(exif):
    assert_looks_like_corners(pixels_of(corners(), "image.jpg", exif=exif))


def test_palette_cmyk_and_grey():
    assert_looks_like_corners(pixels_of(corners().quantize(4)))
    assert_looks_like_corners(pixels_of(corners().convert("CMYK"), "image.jpg"))
    assert (pixels_of(Image.new("L", (5, 9), 77)) == 77).all()
    assert (
        pixels_of(Image.new("RGB", (5, 9), "red"), shape=Shape(4, 1)).ravel().tolist() == [76] * 16
    )


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0}), ("RGB", {"transparency": (0, 0, 0)})],
)
def test_transparency_lies_over_white(mode, options):
    assert (pixels_of(Image.new(mode, (8, 8)), **options) == 255).all()


@pytest.mark.parametrize("name", ["ramp.png", "ramp.tif"])
@pytest.mark.parametrize("bits", [12, 16])
def test_a_deep_ramp_keeps_its_middle_near_128(bits, name):
    ramp = np.tile(np.linspace(0, 2**bits - 1, 17).astype(np.uint16), (17, 1))
    row = pixels_of(Image.fromarray(ramp), name, Shape(17, 1))[0, :, 0]
    assert (row[0], row[16]) == (0, 255) and abs(row[8] - 128) <= 1


def test_a_float_tiff_is_scaled():
    assert (pixels_of(Image.new("F", (4, 4), 0.5), "image.tif") == 128).all()


def test_the_whole_image_is_kept_unless_cropped_and_padding_is_black():
    wide = Image.new("RGB", (60, 20), "red")
    wide.paste("blue", (15, 0, 45, 20))
    stretched, cropped, padded = (
        pixels_of(wide, shape=Shape(12, 3, fit)) for fit in ("stretch", "crop", "pad")
    )
    assert stretched[0, 0].tolist() == padded[6, 0].tolist() == [255, 0, 0]
    assert cropped[0, 0].tolist() == [0, 0, 255]
    assert padded[0, 6].tolist() == [0, 0, 0]
    assert pixels_of(Image.new("L", (4000, 1)), shape=Shape(12, 3, "pad")).shape == (12, 12, 3)


def test_a_large_jpeg_decodes_at_reduced_size():
    assert_looks_like_corners(pixels_of(corners(1024), "large.jpg"))
    assert decode("large.jpg", COLOUR).reduced


def png_claiming(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">II5B", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT")


def half_a_jpeg():
    whole = io.BytesIO()
    Image.effect_noise((128, 128), 64).save(whole, "JPEG")
    return whole.getvalue()[: whole.tell() // 2]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not an image"),
        (half_a_jpeg(), "truncated"),
        (png_claiming(20_000, 20_000), "past the limit"),
        (png_claiming(90_000, 90_000), "past the limit"),
    ],
    ids=range(6),
)
def test_an_unreadable_file_says_why(content, reason, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(Unreadable, match=reason):
        decode("bad.jpg", COLOUR)
