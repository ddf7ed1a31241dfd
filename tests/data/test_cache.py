import os
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from netlib.base import workers
from netlib.base.observer import Observer
from netlib.data import cache
from netlib.data.cache import OnTheFly, cached_images
from netlib.data.decode import Shape
from netlib.data.pictures import Files
from tests.support import (
    QUICK,
    assert_same_weights,
    class_folders,
    fit,
    index_at,
    netlib,
    read_until,
    started,
)

BUILD = """
import sys, time
from pathlib import Path
from netlib.data import cache
from netlib.data.decode import Shape
from netlib.base.observer import Observer
from netlib.data.sources.recognise import index_of
from netlib.data.sources.reading import Reading
cache.COMMIT_SECONDS = 0
def progress(task, done, total):
    print("decoded", done, flush=True)
    time.sleep(float(sys.argv[1]))
index = index_of("photos", Path(), Path(), Reading(), Observer())
images = cache.cached_images(index, Shape(8), Path("cache"), 1, Observer(progress=progress))
print("sum", images.pixels.sum())
"""


@pytest.fixture
def photos(tmp_path):
    return class_folders(tmp_path / "photos", {"a": 50, "b": 50})


def build(photos, size=8, name="cache"):
    """The images, and the progress that was reported on the way."""
    steps = []
    observer = Observer(progress=lambda task, done, total: steps.append(done))
    return cached_images(index_at(photos), Shape(size), photos.parent / name, 2, observer), steps


def test_a_warm_cache_decodes_nothing_until_a_file_or_the_size_changes(photos):
    assert build(photos)[1] == [32, 64, 96, 100]
    assert build(photos)[1] == []
    assert build(photos, size=9)[0].pixels.shape == (100, 9, 9, 3)
    for colour in (10, 20):  # the same length and modification time, as `cp -p` may leave
        Image.new("RGB", (4, 4), (colour,) * 3).save(photos / "a/0.png", "BMP")
        os.utime(photos / "a/0.png", (1, 1))
        assert (build(photos)[0].pixels[0] == colour).all()


def test_a_damaged_cache_is_rebuilt(photos):
    expected = build(photos)[0].pixels.copy()
    os.truncate(next(photos.parent.glob("cache/images/*/pixels")), 100)
    np.testing.assert_array_equal(build(photos)[0].pixels, expected)


def test_a_killed_build_goes_on_where_it_was(photos):
    with started(sys.executable, "-c", BUILD, 60) as builder:
        read_until(builder, "decoded 32")
    images, steps = build(photos)
    assert steps == [64, 96, 100]
    np.testing.assert_array_equal(images.pixels, build(photos, name="fresh")[0].pixels)


def test_two_jobs_build_one_cache_once(photos):
    with started(sys.executable, "-c", BUILD, 0.2) as other:
        read_until(other, "decoded 32")
        images, steps = build(photos)
        assert f"sum {images.pixels.sum()}" in other.communicate()[0]
    assert steps == []


def test_grey_files_give_one_channel(tmp_path):
    for number in range(2):
        (tmp_path / f"grey/{number}").mkdir(parents=True)
        Image.new("L", (4, 4), number).save(tmp_path / f"grey/{number}/x.png")
    assert build(tmp_path / "grey")[0].shape.channels == 1


def test_one_coloured_file_that_no_sample_shows_keeps_its_colour(tmp_path):
    for number in range(60):
        (tmp_path / f"set/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(tmp_path / f"set/{number % 2}/{number:02}.png")
    Image.new("RGB", (4, 4), "red").save(tmp_path / "set/0/02.png")
    for _ in ("cold", "warm"):
        assert build(tmp_path / "set")[0].pixels[1, 0, 0].tolist() == [255, 0, 0]


def test_worker_processes_decode_the_same_and_may_be_killed(photos, monkeypatch):
    expected, met = build(photos, name="threads")[0], set()
    monkeypatch.setattr(workers, "FEWEST_SECONDS", 0)

    def progress(task, done, total):
        alive = (c for c in psutil.Process().children() if c not in met and c.status() != "zombie")
        ours = (child for child in alive if workers.__name__ in child.cmdline())
        for child in ours:
            met.add(child)
            child.kill()

    monkeypatch.setattr(Files, "chunk", 4)
    observer = Observer(progress=progress)
    images = cached_images(index_at(photos), Shape(8), photos.parent / "apart", 2, observer)
    assert (images.pixels == expected.pixels).all() and (images.digests == expected.digests).all()
    assert len(met) == 2 and not any(child.is_running() for child in met)
    with workers.Workers(2, 1) as apart:
        assert apart.call(os.getppid) == os.getpid()


def test_without_room_images_are_decoded_on_the_fly_to_the_same_result(
    photos, tmp_path, monkeypatch
):
    options = [*QUICK, "--data", photos, "--epochs", 2, "--rotate", 10]
    fit(tmp_path / "stored", *options)
    monkeypatch.setattr(cache, "DISK_SHARE", 0)
    assert isinstance(build(photos)[0].pixels, OnTheFly)
    fit(tmp_path / "flying", *options, "--cache-dir", "cache")
    assert_same_weights(tmp_path / "stored", tmp_path / "flying")
    assert {path.name for path in tmp_path.glob("cache/images/*/*s")} == {"records", "thumbnails"}


def test_the_cache_command_shows_and_clears_only_our_entries(photos, tmp_path, capsys):
    build(photos)
    (tmp_path / "cache/images/holiday").mkdir()
    netlib("cache", "--cache-dir", "cache")
    assert f"{photos} at 8 px" in capsys.readouterr().out
    netlib("cache", "clear", "--cache_dir=cache")
    assert [path.name for path in tmp_path.glob("cache/images/*/")] == ["holiday"]
