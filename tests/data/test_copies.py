"""Near-copies share a split. Images that are only alike do not."""

import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from sklearn.datasets import load_digits

from benchmarks.planted import ALTERATIONS, cropped, mirrored, relit, resized
from netlib.data.copies import families, pairs
from netlib.data.copies.families import join
from netlib.data.entries import Column
from tests.support import (
    config_of,
    dataset_at,
    fit,
    netlib,
    rows_of,
    scene,
    stop_after,
    write_images,
)

SHORT = "--model lenet-relu --image-size 16 --epochs 2 --batch-size 16 --no-report".split()


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.convert("RGB").save(path, quality=92)


def with_copies(root, count=30, ways=(resized, mirrored, relit)):
    """Each file's name starts with its scene's number, and the labels mean nothing."""
    for number in range(count):
        images = (scene(number), *(alter(scene(number), random.Random(number)) for alter in ways))
        for at, image in enumerate(images):
            save(image, root / "ab"[number % 2] / f"{number}-{at}.jpg")
    return root


def scenes_by_family(dataset):
    names = map(dataset.index.names, dataset.copies.families)
    return [Counter(Path(name).stem.partition("-")[0] for name in family) for family in names]


def straddling(paths_and_splits, source=lambda name: name.partition("-")[0]):
    splits = defaultdict(set)
    for path, split in paths_and_splits:
        splits[source(Path(path).name)].add(split)
    return {name for name, found in splits.items() if len(found) > 1}


def splits_of(dataset):
    return [(n, split) for split, rows in dataset.rows.items() for n in dataset.index.names(rows)]


@pytest.mark.parametrize("alter", ALTERATIONS)
def test_each_kind_of_copy_is_found(alter, tmp_path):
    found = scenes_by_family(dataset_at(with_copies(tmp_path, ways=[alter])))
    assert sorted(found, key=lambda family: int(min(family))) == [{str(n): 2} for n in range(30)]


def test_they_are_found_among_more_images_than_are_searched_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("netlib.data.copies.search.EXACT_UP_TO", 16)
    dataset = dataset_at(with_copies(tmp_path, 60))
    assert [[*family.values()] for family in scenes_by_family(dataset)] == [[4]] * 60


def test_the_splits_are_the_same_for_every_model(tmp_path):
    with_copies(tmp_path, ways=ALTERATIONS)
    assert splits_of(dataset_at(tmp_path, size=8)) == splits_of(dataset_at(tmp_path, size=128))


def test_a_long_burst_is_one_group(tmp_path):
    with_copies(tmp_path, 200, ways=())
    for frame in range(1, 30):
        chance = random.Random(frame)
        save(relit(cropped(scene(0), chance), chance), tmp_path / f"a/0-{frame}.jpg")
    assert scenes_by_family(dataset_at(tmp_path)) == [{"0": 30}]


@pytest.mark.parametrize("frames", range(7, 17))
def test_data_that_is_all_bursts_has_a_group_for_each(frames, tmp_path):
    for number in range(8 * frames):
        chance = random.Random(number)
        image = relit(cropped(scene(number % 8), chance), chance)
        save(image, tmp_path / "ab"[number % 2] / f"{number % 8}-{number}.jpg")
    assert [[*family.values()] for family in scenes_by_family(dataset_at(tmp_path))] == [
        [frames]
    ] * 8


def test_other_colours_mirrored_classes_and_flat_images_are_no_copies(tmp_path):
    for number in range(20):
        grey = scene(number).convert("L")
        save(ImageOps.colorize(grey, "black", "red"), tmp_path / f"red/{number}.png")
        save(ImageOps.colorize(grey, "black", "blue"), tmp_path / f"blue/{number}.png")
        save(scene(50 + number), tmp_path / f"left/{number}.png")
        save(ImageOps.mirror(scene(50 + number)), tmp_path / f"right/{number}.png")
        save(Image.new("L", (40, 40), 10 * number), tmp_path / f"flat/{number}.png")
    copies = dataset_at(tmp_path).copies
    assert not copies.families and len(copies.doubtful) == 20


def test_digits_are_only_alike():
    digits = load_digits()
    dataset = dataset_at(((digits.images * 15).astype(np.uint8), digits.target))
    assert sum(map(len, dataset.copies.families)) < 0.005 * len(digits.target)


def test_cells_of_one_make_are_only_alike_but_their_copies_are_found(tmp_path):
    for number in range(80):
        cell = Image.blend(Image.new("RGB", (96, 96), "grey"), scene(number, (96, 96)), 0.2)
        for place in (20, 48, 76):
            ImageDraw.Draw(cell).line((0, place, 96, place), "black", 3)
        save(cell, tmp_path / "ab"[number % 2] / f"{number}-0.jpg")
        if number < 10:
            save(cell.resize((64, 64)), tmp_path / "ab"[number % 2] / f"{number}-1.jpg")
    assert [[*family.values()] for family in scenes_by_family(dataset_at(tmp_path))] == [[2]] * 10


@pytest.mark.parametrize("count", [4, 12, 60])
@pytest.mark.parametrize("splits", [[""], ["train", "test"]])
def test_classes_that_are_each_one_picture_still_train(count, splits, tmp_path):
    chance = random.Random(0)
    for split in splits:
        for number in range(2 * count):
            save(
                relit(scene(number % 2), chance),
                tmp_path / split / "ab"[number % 2] / f"{number}.jpg",
            )
    dataset = dataset_at(tmp_path)
    assert np.bincount(dataset.labels[dataset.rows["train"]]).min() >= count / 2


@given(st.lists(st.tuples(*[st.integers(0, 59)] * 2), max_size=150), st.integers(2, 6))
def test_no_chain_of_pairs_makes_a_lump(links, classes):
    labels = [str(row % classes) for row in range(60)]
    assert (
        max(map(len, join(links, Column.of(labels), Column.of([""] * 60)).sets()), default=0) <= 15
    )


def test_a_copy_of_a_test_image_leaves_training_unless_its_class_needs_it(tmp_path):
    for number in range(24):
        save(scene(number), tmp_path / "train" / "ab"[number >= 20] / f"{number}-0.jpg")
    for number in (0, 1, 20, 21, 22, 23, 50):
        save(
            scene(number).resize((60, 45)),
            tmp_path / "test" / "ab"[number >= 20] / f"{number}-1.jpg",
        )
    dataset = dataset_at(tmp_path)
    dropped = {Path(path).name: why for path, why in dataset.duplicates}
    assert dropped.keys() == {"0-0.jpg", "1-0.jpg", "20-1.jpg", "21-1.jpg", "22-1.jpg", "23-1.jpg"}
    assert dropped["0-0.jpg"] == "near-copy of test/a/0-1.jpg in test"


def test_roboflow_s_names_join_what_looks_different(tmp_path):
    names = (f"{'ab'[n % 2]}/p{n}_jpg.rf.{n:016x}{k:016x}.jpg" for n in range(30) for k in range(3))
    dataset = dataset_at(write_images(tmp_path, names))
    assert len(dataset.copies.families) == 30
    assert not straddling(splits_of(dataset), lambda name: name.partition(".rf.")[0])


def test_excluding_one_of_two_exact_copies_leaves_the_other_in_its_family(tmp_path):
    photos = with_copies(tmp_path / "photos")
    firsts = sorted(photos.glob("*/*-0.*"))
    for path in firsts:
        path.with_stem(path.stem.replace("-0", "-9")).write_bytes(path.read_bytes())
    (tmp_path / "out.csv").write_text("\n".join(["path", *map(str, firsts)]))
    fit(tmp_path / "run", "--data", photos, *SHORT, "--exclude", "out.csv")
    rows = rows_of(tmp_path / "run/split.csv")
    assert len(rows) == 120 and not straddling((row["path"], row["split"]) for row in rows)


def test_a_warm_start_compares_nothing(tmp_path, monkeypatch):
    cold = dataset_at(with_copies(tmp_path)).copies
    monkeypatch.setattr(pairs, "pairs_among", None)
    assert dataset_at(tmp_path).copies == cold


def test_a_run_keeps_families_together_and_its_interval_counts_them(tmp_path, capsys):
    photos = with_copies(tmp_path / "photos")
    result = fit(tmp_path / "run", "--data", photos, *SHORT, "--test-fraction", 0.2, "--report")
    assert not straddling(
        (row["path"], row["split"]) for row in rows_of(tmp_path / "run/split.csv")
    )
    assert (result["test_count"], result["test_groups"], len(result["near_copies"])) == (24, 6, 30)
    assert np.diff(result["test_interval"]) > 0.38  # which 24 images never exceed
    assert "120 images form 30 groups" in (tmp_path / "run/report.html").read_text()
    assert netlib("evaluate", tmp_path / "run", "--data", photos) == 0
    assert "of 120 in 30 groups" in capsys.readouterr().out

    fit(tmp_path / "leaky", "--data", photos, *SHORT, "--no-near-copies")
    assert straddling((row["path"], row["split"]) for row in rows_of(tmp_path / "leaky/split.csv"))


def test_a_stopped_run_keeps_its_split_whatever_would_be_found_now(tmp_path, monkeypatch):
    options = ["--data", with_copies(tmp_path / "photos"), *SHORT]
    stop_after(3, tmp_path / "run", *options)
    monkeypatch.setattr(families, "similar_pairs", None)
    assert len(fit(tmp_path / "run", *options)["near_copies"]) == 30


def test_a_named_dataset_keeps_its_split(tmp_path):
    fit(tmp_path, "--data", "digits", *SHORT, "--epochs", 1)
    assert config_of(tmp_path)["near_copies"] is False


def test_real_photos_and_a_real_export(real_data, tmp_path):
    for number, path in enumerate(sorted((real_data / "dogs-vs-cats").rglob("*.jpg"))[::34]):
        for at, alter in enumerate(ALTERATIONS):
            image = alter(Image.open(path).convert("RGB"), random.Random(number))
            save(image, tmp_path / "ab"[number % 2] / f"{number}-{at}.jpg")
    assert not straddling(splits_of(dataset_at(tmp_path)))
    nails = dataset_at(real_data / "exports/nails")
    assert not straddling(splits_of(nails), lambda name: name.partition(".rf.")[0])
