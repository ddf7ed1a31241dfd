"""The compressed store, and the random crops that it serves."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from netlib import Predictor
from netlib.base.errors import UserError
from netlib.base.observer import SILENT, Observer
from netlib.data import cache, parts
from netlib.data.compressed import crop_box
from netlib.data.decode import Shape
from netlib.training.learner import Learner
from tests.support import fit, index_at, read_until, rows_of, scene, settled, started

ROWS = np.arange(24)
BUILD = """
import time
from pathlib import Path
from netlib.base.observer import Observer
from netlib.data import cache, parts
from netlib.data.decode import Shape
from netlib.data.sources.reading import Reading
from netlib.data.sources.recognise import index_of
parts.FEWEST_ROWS = 6
def progress(task, done, total):
    print("at", done, flush=True)
    time.sleep(60 * (done == 12))
index = index_of("photos", Path(), Path(), Reading(), Observer())
cache.cached_images(index, Shape(32), Path("cache"), 1, Observer(progress=progress), 64)
"""


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "FEWEST_ROWS", 6)
    for number in ROWS:
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        scene(number, (160, 40 + 8 * number)).save(folder / f"{number:02}.png")
    return tmp_path / "photos"


def build(photos, name="cache", observer=SILENT, shape=Shape(32), stored=64):  # noqa: B008
    return cache.cached_images(index_at(photos), shape, Path(name), 2, observer, stored)


def gap(one, other):
    return np.abs(one.astype(int) - other).mean()


@given(*[st.integers(1, 900)] * 2, st.floats(0.01, 1), st.tuples(*[st.floats(0, 0.999999)] * 4))
def test_a_crop_lies_inside_with_its_area_and_aspect(height, width, least, draws):
    rows, columns = crop_box(height, width, least, *draws)
    assert 0 <= rows.start < rows.stop <= height and 0 <= columns.start < columns.stop <= width
    tall, wide = rows.stop - rows.start, columns.stop - columns.start
    assert (tall + 1) * (wide + 1) >= least * height * width or tall == height or wide == width
    assert 3 * (tall - 1) <= 4 * (wide + 1) and 3 * (wide - 1) <= 4 * (tall + 1)


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_it_shows_what_plain_pixels_show_and_has_the_exact_ones_too(fit, photos):
    shape = Shape(32, fit=fit)
    compressed, plain = build(photos, shape=shape), build(photos, shape=shape, stored=0)
    assert 0 < gap(compressed.pixels[ROWS], plain.pixels) < 5
    assert (compressed.exact[ROWS] == plain.pixels).all()
    assert (compressed.digests == plain.digests).all()
    assert len(list(compressed.folder.glob("part-*"))) == 4


def test_a_crop_reaches_what_a_square_would_have_cut_off(photos):
    left, right = build(photos).pixels.crops(
        np.array([0, 0]), np.array([[1, 0.5, 0, 0, 0], [1, 0.5, 0, 0, 0.9999]]), 20
    )
    whole = Image.open(photos / "a/00.png")
    for found, start in ((left, 0), (right, 120)):
        assert gap(found, np.array(whole.resize((20, 20), box=(start, 0, start + 40, 40)))) < 8


def test_processes_share_the_parts_and_take_over_a_dead_one_s(photos):
    built = []
    with started(sys.executable, "-c", BUILD) as other:
        read_until(other, "at 12")

        def progress(task, done, total):
            built.extend([done] * (task == "Compressing"))
            if done == total:
                other.kill()

        images = build(photos, observer=Observer(progress=progress))
    assert built == [18, 24, 12]
    assert (images.pixels[ROWS] == build(photos, "fresh").pixels[ROWS]).all()


def test_damage_no_room_and_an_unreadable_file_change_nothing_else(photos, monkeypatch):
    (photos / "b/07.png").write_bytes(b"broken")
    images = build(photos)
    expected = images.pixels[ROWS]
    assert [*images.unreadable] == [15] and not expected[15].any()
    os.truncate(images.folder / "part-002", 10)
    assert (build(photos).pixels[ROWS] == expected).all()
    monkeypatch.setattr(cache, "DISK_SHARE", 0)
    flying = build(photos, "full")
    assert (flying.pixels[ROWS] == expected).all()
    assert not any(part.stat().st_size for part in flying.folder.glob("part-*"))


def test_deep_grey_images_share_one_scale_and_many_bands_are_refused(tmp_path):
    for number, level in enumerate((200, 4000, 3000, 2000)):
        (folder := tmp_path / "scans" / "ab"[number // 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((20, 30), level, np.uint16)).save(folder / f"{number}.png")
    for _ in ("cold", "warm"):
        pixels = build(tmp_path / "scans").pixels[ROWS[:4]]
        assert pixels.mean((1, 2, 3)) == pytest.approx([12, 249, 187, 125], abs=1)
    np.savez("bands.npz", train_images=np.ones((4, 9, 9, 6), np.uint8), train_labels=[0, 1, 0, 1])
    with pytest.raises(UserError, match="not 6 bands"):
        build("bands.npz")


def test_a_run_with_crops_is_tested_as_it_will_predict(photos, tmp_path):
    options = "--model resnet18 --image-size 32 --crop 0.3 --train-size 16-24 --epochs 4".split()
    options += "--trivial-augment 1 --drop-path 0.2 --mixup 0.2 --precision fp32".split()
    fit(tmp_path / "run", "--data", photos, *options)
    rows = rows_of(tmp_path / "run/predictions.csv")
    answers = Predictor(tmp_path / "run").predict([row["path"] for row in rows])
    expected = [float(row["confidence"]) for row in rows]
    assert [answer.confidence for answer in answers] == pytest.approx(expected, abs=1e-4)
    assert (tmp_path / "run/report.html").exists()


def test_the_size_grows_by_epoch_and_blocks_drop_only_in_training(photos, tmp_path, monkeypatch):
    real, seen = Learner.step, []

    def step(learner, batch, number, rate):
        images = torch.rand(1, 3, 32, 32).expand(16, -1, -1, -1)
        settled(learner.network)
        with torch.no_grad():
            outputs = [learner.network.train(mode)(images) for mode in (False, True)]
        seen.append((batch.pieces[0].stored.shape[1], *(o.std(0).max() > 1e-3 for o in outputs)))
        real(learner, batch, number, rate)

    monkeypatch.setattr(Learner, "step", step)
    options = "--model resnet18 --image-size 48 --crop 0.3 --train-size 16-48 --epochs 4".split()
    fit(tmp_path / "run", "--data", photos, *options, "--drop-path", 0.5, "--no-report")
    assert seen == [(size, False, True) for size in (16, 16, 32, 48)]
