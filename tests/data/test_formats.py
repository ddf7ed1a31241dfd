"""Bands, deep colour and DICOM."""

from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from pydicom.dataset import FileMetaDataset

import netlib
from netlib.data.decode import Shape, decode, peek
from netlib.data.formats.raster import Unreadable
from tests.support import dataset_at, fit

SIDE = 16
RANDOM = np.random.default_rng(0)


def readings(bands, top=4095, kind=np.uint16):
    return RANDOM.uniform(0, top, (SIDE, SIDE, bands)).astype(kind)


def stored(root, images, save=tifffile.imwrite, suffix="tif"):
    """The pixels that training gets for `images`, in their order."""
    for n, values in enumerate(images):
        (root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        save(root / "ab"[n % 2] / f"{n:03}.{suffix}", values)
    store = dataset_at(root, size=SIDE).images
    return store.pixels[np.argsort([entry.name[2:] for entry in store.index.entries])], store.shape


def assert_scaled(pixels, images, black, white):
    expected = ((np.stack(images).astype(float) - black) * 255 / (white - black)).clip(0, 255)
    assert np.abs(pixels.reshape(expected.shape) - expected).max() <= 0.51


def planes(values):
    return values.transpose(2, 0, 1)


WAYS_TO_SAVE = {
    "samples": lambda path, v: tifffile.imwrite(
        path, v, photometric="minisblack", planarconfig="contig"
    ),
    "planes": lambda path, v: tifffile.imwrite(
        path, planes(v), photometric="minisblack", planarconfig="separate", compression="lzw"
    ),
    "channels last, unsaid": lambda path, v: tifffile.imwrite(
        path, v, photometric="rgb" if v.shape[2] == 4 else None
    ),
    "channels first, unsaid": lambda path, v: tifffile.imwrite(
        path, planes(v), photometric="minisblack"
    ),
    "ImageJ": lambda path, v: tifffile.imwrite(
        path, planes(v), imagej=True, metadata={"axes": "CYX"}
    ),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize(
    ("bands", "top", "kind"), [(2, 4095, "u2"), (4, 255, "u1"), (4, 4095, "u2"), (13, 1, "f4")]
)
def test_every_band_is_kept(way, bands, top, kind, tmp_path):
    images = [readings(bands, top, kind) for _ in range(8)]
    pixels, shape = stored(tmp_path, images, WAYS_TO_SAVE[way])
    assert shape.channels == bands
    assert_scaled(pixels, images, 0, top)


def test_real_transparency_is_no_band_and_frames_are_no_bands():
    cut_out = readings(4, 255, np.uint8)
    cut_out[..., 3] = 255 * (np.arange(SIDE) < 8)
    tifffile.imwrite("cut.tif", cut_out, photometric="rgb")
    assert peek("cut.tif").channels == 3
    assert (decode("cut.tif", Shape(SIDE, 3)).pixels[:, 8:] == 255).all()
    film = planes(readings(5, 255, np.uint16))
    tifffile.imwrite("film.tif", film, imagej=True, metadata={"axes": "TYX"})
    assert (decode("film.tif", Shape(SIDE, 1)).pixels[..., 0] == film[0]).all()


def test_an_image_with_other_bands_says_so():
    tifffile.imwrite("five.tif", readings(5), photometric="minisblack", planarconfig="contig")
    tifffile.imwrite("three.tif", readings(3, 255, np.uint8))
    for name, channels, reason in (
        ("five.tif", 3, "5 bands, not 3"),
        ("three.tif", 5, "3 bands, not 5"),
    ):
        with pytest.raises(Unreadable, match=reason):
            decode(name, Shape(SIDE, channels))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_deep_colour_has_its_usual_brightness_and_a_dark_image_stays_dark(bits, suffix, tmp_path):
    images = [readings(3, (2**bits - 1) / (20 if n == 3 else 1)) for n in range(8)]
    pixels, _ = stored(tmp_path, images, imagecodecs.imwrite, suffix)
    assert_scaled(pixels, images, 0, 2**bits - 1)


def test_hot_pixels_and_one_bright_image_do_not_darken_the_rest(tmp_path):
    images = [readings(3, 60_000 if n == 5 else 4000) for n in range(60)]
    for image in images:
        image[0, 0, 0] = 65535
    pixels, shape = stored(tmp_path, images, imagecodecs.imwrite)
    assert_scaled(pixels, images, 0, 4095)
    assert (decode(str(tmp_path / "b/005.tif"), shape).pixels == pixels[5]).all()


@pytest.mark.parametrize(("top", "white"), [(1e-3, 4.0**-4), (1, 1), (255, 255), (310, 1023)])
def test_floats_of_any_size_are_neither_black_nor_clipped(top, white, tmp_path):
    images = [RANDOM.uniform(0.9 * top, top, (SIDE, SIDE, 1)).astype("f4") for _ in range(4)]
    assert_scaled(stored(tmp_path, [image[..., 0] for image in images])[0], images, 0, white)


def test_a_deep_ppm_has_its_usual_brightness(tmp_path):
    def save(path, values):
        path.write_bytes(
            b"P6\n# raw\n%d %d\n65535\n" % (SIDE, SIDE) + values.astype(">u2").tobytes()
        )

    images = [readings(3) for _ in range(4)]
    assert_scaled(stored(tmp_path, images, save, "ppm")[0], images, 0, 4095)


def test_a_deep_tiff_s_own_white_and_its_mark_for_gaps_are_respected(tmp_path):
    images = [readings(1)[..., 0] for _ in range(4)]
    inverted = partial(tifffile.imwrite, photometric="miniswhite")
    pixels, _ = stored(tmp_path / "inverted", images, inverted)
    assert_scaled(pixels, [4095 - image for image in images], 0, 4095)

    for image in images:
        image[:4] = 65535
    marked = partial(tifffile.imwrite, extratags=[(42113, "s", 0, "65535", True)])
    pixels, _ = stored(tmp_path / "marked", images, marked)
    assert_scaled(pixels, [np.where(image == 65535, 0, image) for image in images], 0, 4095)


def test_negative_values_are_kept_and_gaps_in_a_map_set_no_scale(tmp_path):
    images = [-readings(1, 40, np.float32)[..., 0] for _ in range(8)]
    gaps = [
        np.where(np.eye(SIDE), fill, image)
        for image, fill in zip(images, [np.nan, -9999] * 4, strict=True)
    ]
    pixels, _ = stored(tmp_path, gaps)
    assert_scaled(pixels, [image * (1 - np.eye(SIDE)) for image in images], -63, 63)


def save_dicom(path, values, kind="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, kind, 8 * values.itemsize)
    dataset.update(tags)
    dataset.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_dicom_is_rescaled_windowed_and_inverted(kind):
    values = readings(1)[..., 0]
    tags = {
        "RescaleSlope": 0.5,
        "RescaleIntercept": -1024,
        "WindowCenter": [40, 9],
        "WindowWidth": [400, 9],
    }
    save_dicom("scan", values, kind, **tags)
    shown = (((values * 0.5 - 1024) - 39.5) / 399 + 0.5).clip(0, 1) * 255
    pixels = decode("scan", Shape(SIDE, 1)).pixels[..., 0]
    assert np.abs(pixels - (255 - shown if kind == "MONOCHROME1" else shown)).max() <= 0.51


def test_dicom_without_a_window_shares_one_scale_and_colour_stays_colour(tmp_path):
    images = [readings(1, 4000 if n % 2 else 200)[..., 0] for n in range(8)]
    assert_scaled(stored(tmp_path, images, save_dicom, "dcm")[0], images, 0, 4095)
    save_dicom("photo.dcm", colour := readings(3, 255, np.uint8), "RGB")
    assert (decode("photo.dcm", Shape(SIDE, 3)).pixels == colour).all()


@pytest.mark.parametrize("anonymised", [False, True])
def test_a_patient_s_images_stay_in_one_split(anonymised, tmp_path):
    for n in range(80):
        (tmp_path / "ab"[n % 2]).mkdir(exist_ok=True)
        tags = {
            "PatientID": "anon" if anonymised else f"p{n % 20}",
            "StudyInstanceUID": f"1.{n % 20}",
        }
        save_dicom(tmp_path / "ab"[n % 2] / f"{n}", readings(1)[..., 0], **tags)
    dataset = dataset_at(tmp_path)
    patients = [
        {int(name[2:]) % 20 for name in dataset.index.names(rows)} for rows in dataset.rows.values()
    ]
    assert sum(map(len, patients)) == 20


@pytest.mark.parametrize(("bands", "pretrained"), [(4, True), (13, False)])
def test_a_class_that_only_the_fourth_band_shows_is_learnt(
    bands, pretrained, resnet18_weights, tmp_path, capsys
):
    images = [readings(bands) for _ in range(80)]
    for n, image in enumerate(images):
        image[..., 3] = 800 + 2400 * (n % 2)
    stored(tmp_path / "tiles", images, WAYS_TO_SAVE["samples"])
    model = ["resnet18", "--weights", resnet18_weights, "--freeze"] if pretrained else ["fastnet"]
    options = ["--data", "tiles", "--image-size", SIDE, "--epochs", 5, "--batch-size", 8]
    assert fit(tmp_path / "run", "--model", *model, *options)["test_accuracy"] == 1
    output = capsys.readouterr().out
    assert (
        f"in {bands} bands, values from 0 to 4,095" in output and "could not be drawn" not in output
    )
    predictor = netlib.Predictor(tmp_path / "run")
    answers = predictor.predict(["tiles/b/001.tif", images[1], planes(images[1])])
    assert (
        len({(answer.label, answer.confidence) for answer in answers}) == 1
        and answers[0].label == "b"
    )
