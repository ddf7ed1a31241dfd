"""A large index is made once, and any change to its files is still noticed."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netlib.data.entries import Entries, Entry
from netlib.data.sources import recognise, remembered
from tests.support import (
    QUICK,
    class_folders,
    dataset_at,
    fit,
    index_at,
    noise,
    stop_after,
    write_images,
)


@pytest.fixture(autouse=True)
def readings(monkeypatch):
    """One item for each time that a source is really read."""
    monkeypatch.setattr(remembered, "FEWEST_ROWS", 1)
    real, calls = recognise._index_path, []
    monkeypatch.setattr(recognise, "_index_path", lambda *a: calls.append(a) or real(*a))
    return calls


@pytest.fixture
def photos(tmp_path):
    return write_images(class_folders(tmp_path / "photos", {"a": 6, "猫": 6}), ["stray.png"])


@given(st.lists(st.builds(Entry, *[st.text(st.characters(), max_size=3)] * 4)), st.data())
def test_columns_give_back_their_rows(rows, data):
    entries = Entries.of(rows)
    picked = data.draw(st.lists(st.integers(0, len(rows) - 1))) if rows else []
    taken = entries.take(np.array(picked, int))
    assert [*entries] == rows and [*taken] == [entries[at] for at in picked]
    assert taken.labels.texts == sorted({rows[at].label for at in picked})


def test_a_warm_index_is_mapped_and_says_the_same(photos, readings):
    cold, warm = [], []
    first, second = index_at(photos, cold), index_at(photos, warm)
    assert len(readings) == 1 and first == second and first.identity == second.identity
    assert cold == warm and "stray.png" in warm[0]
    assert isinstance(second.columns.names.spans.base, np.memmap)


@pytest.mark.parametrize(
    "change",
    [
        lambda root: write_images(root, ["a/new.png"]),
        lambda root: write_images(root, ["c/1.png", "c/2.png"]),
        lambda root: (root / "a/0.png").unlink(),
        lambda root: (root / "a/0.png").rename(root / "猫/moved.png"),
        lambda root: noise(5).save(root / "a/0.png"),
    ],
)
def test_a_changed_folder_is_read_again(change, photos, monkeypatch):
    before = index_at(photos)
    rows, identity = [*before.entries], before.identity
    change(photos)
    after = index_at(photos)
    assert after.identity != identity and before.entries == rows  # a running job keeps its own
    monkeypatch.setenv("NETLIB_CACHE_DIR", "fresh")
    assert after.entries == index_at(photos).entries


@pytest.mark.parametrize("target", ["", "labels.csv"])
def test_an_edited_table_and_a_file_that_arrives_elsewhere_are_noticed(target, tmp_path):
    root = write_images(tmp_path / "set", [f"{number}.png" for number in range(8)])
    rows = [f"{number}.png,{'xy'[number % 2]}" for number in range(8)] + [f"{tmp_path}/late.png,x"]
    (root / "labels.csv").write_text("\n".join(["path,label", *rows]))
    assert len(index_at(root / target).missing) == 1
    write_images(tmp_path, ["late.png"])
    assert not index_at(root / target).missing
    (root / "labels.csv").write_text("\n".join(["path,label", *rows]).replace(",y", ",z"))
    assert index_at(root / target).columns.labels.texts == ["x", "z"]


def test_packed_pictures_stay_closed_until_one_is_needed(tmp_path, readings):
    def save(seed):
        images = np.stack([noise([seed, number]) for number in range(20)])
        np.savez("set.npz", train_images=images, train_labels=np.arange(20) % 2)
        return images

    images = save(0)
    assert (dataset_at("set.npz").images.pixels == dataset_at("set.npz").images.pixels).all()
    assert len(readings) == 1
    assert (dataset_at("set.npz", size=16).images.pixels == images).all()
    images = save(1)
    assert (dataset_at("set.npz", size=16).images.pixels == images).all()


def test_a_damaged_index_or_a_cleared_archive_is_made_again(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("NETLIB_CACHE_DIR", str(tmp_path / "cache"))
    archive = shutil.make_archive("photos", "zip", photos)
    expected = [*index_at(archive).entries]
    next(tmp_path.glob("cache/indexes/*/spans.npy")).write_bytes(b"")
    assert index_at(archive).entries == expected
    shutil.rmtree(tmp_path / "cache/archives")
    assert not dataset_at(archive).skipped


def test_a_resumed_run_finds_the_index_that_it_began_with(photos, readings, tmp_path):
    stop_after(1, tmp_path / "run", *QUICK, "--data", photos)
    fit(tmp_path / "run", *QUICK, "--data", photos)
    assert len(readings) == 1
