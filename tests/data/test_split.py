import random
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from netlib.base.errors import UserError
from netlib.data.entries import Entries, Entry
from netlib.data.split import SPLITS, SplitRule, assign_splits
from tests.support import class_folders, dataset_at, noise, write_images

class_sizes = st.lists(st.integers(1, 60), min_size=2, max_size=8)
seeds = st.integers(0, 2**32 - 1)


def entries_of(sizes):
    return [
        Entry(f"{label}/{n}", str(label)) for label, size in enumerate(sizes) for n in range(size)
    ]


def split_by_name(entries, rule, digests=None):
    digests = np.array(digests or [e.name for e in entries])
    splits, dropped = assign_splits(Entries.of(entries), digests, rule)
    return {e.name: SPLITS[splits[row]] for row, e in enumerate(entries) if row not in dropped}


@given(class_sizes, seeds)
def test_splits_are_complete_stratified_and_independent_of_order(sizes, seed):
    entries, rule = entries_of(sizes), SplitRule(seed, 0.1, 0.2)
    splits = split_by_name(entries, rule)
    assert len(splits) == len(entries) and set(splits.values()) <= set(SPLITS)
    assert splits == split_by_name(random.Random(seed).sample(entries, len(entries)), rule)
    counts = Counter((entry.label, splits[entry.name]) for entry in entries)
    for label, size in zip(map(str, range(len(sizes))), sizes, strict=True):
        assert (
            abs(counts[label, "val"] - 0.1 * size) <= 1
            and abs(counts[label, "test"] - 0.2 * size) <= 1
        )
        assert all(counts[label, split] for split in (SPLITS if size >= 3 else ["train"]))


@given(class_sizes, seeds, st.integers(2, 40))
def test_copies_and_groups_never_cross_splits(sizes, seed, groups):
    chance = random.Random(seed)
    entries = [
        entry._replace(
            group=chance.choice(["", str(chance.randrange(groups))]),
            split=chance.choice(["", "", "", "test"]),
        )
        for entry in entries_of(sizes)
    ]
    digests = [chance.randrange(5 * len(entries)) for _ in entries]
    splits = split_by_name(entries, SplitRule(seed, 0.2, 0.2), digests)
    homes = {}
    for entry, digest in zip(entries, digests, strict=True):
        assert entry.split != "test" or splits[entry.name] == "test"
        for link in {digest, entry.group} - {""} if entry.name in splits else ():
            assert homes.setdefault(link, splits[entry.name]) == splits[entry.name]


@given(class_sizes, seeds, st.integers(2, 5))
def test_folds_test_every_image_once(sizes, seed, folds):
    entries = entries_of(sizes)
    runs = [
        split_by_name(entries, SplitRule(seed, 0.1, 0.1, (k, folds))) for k in range(1, folds + 1)
    ]
    tested = [[name for name, split in splits.items() if split == "test"] for splits in runs]
    assert sorted(name for fold in tested for name in fold) == sorted(e.name for e in entries)
    assert all(abs(sum(n.startswith("0/") for n in fold) - sizes[0] / folds) < 1 for fold in tested)


def test_the_totals_are_exact_and_the_seed_matters():
    first, second = (split_by_name(entries_of([72] * 20), SplitRule(s, 0.1, 0.1)) for s in (0, 1))
    assert Counter(first.values()) == {"train": 1152, "val": 144, "test": 144}
    assert first != second


def test_a_few_large_groups_still_give_every_split_every_class():
    entries = [
        e._replace(group=f"{e.label}{row % 3}") for row, e in enumerate(entries_of([30, 30]))
    ]
    splits = split_by_name(entries, SplitRule(0, 0.1, 0.1))
    assert len({(entry.label, splits[entry.name]) for entry in entries}) == 6


def names_in(dataset, split):
    return {dataset.index.entries[row].name for row in dataset.rows[split]}


def test_a_copy_in_another_format_or_class_is_dropped_from_training(tmp_path):
    class_folders(tmp_path / "train", {"a": 6, "b": 6})
    class_folders(tmp_path / "test", {"a": 2, "b": 2})
    noise(1, (200, 200)).save("test/a/photo.jpg")
    Image.open("test/a/photo.jpg").save("train/a/converted.png")
    shutil.copy("train/a/0.png", "train/b/relabelled.png")
    notices = []
    dataset = dataset_at(tmp_path, notices)
    assert {path.removeprefix(f"{tmp_path}/"): why for path, why in dataset.duplicates} == {
        "train/a/converted.png": "copy of test/a/photo.jpg in test",
        "train/a/0.png": "copy of an image with another label",
        "train/b/relabelled.png": "copy of an image with another label",
    }
    assert [len(dataset.rows[split]) for split in SPLITS] == [9, 2, 5]
    assert all(name.startswith("train/") for name in names_in(dataset, "val"))
    assert "Dropped 3 images" in notices[0]


def test_classes_match_by_name_and_one_absent_from_train_is_reported(tmp_path):
    class_folders(tmp_path / "train", {"a": 5, "b": 5, "c": 5})
    write_images(tmp_path, ["val/b/1.png", "val/c/1.png", "val/stranger/1.png"])
    dataset = dataset_at(tmp_path)
    assert dataset.labels[dataset.rows["val"]].tolist() == [1, 2]
    assert dataset.skipped == [
        (f"{tmp_path}/val/stranger/1.png", "class stranger is absent from train")
    ]


def test_too_few_images_get_the_cause(tmp_path):
    with pytest.raises(UserError, match="three different images"):
        dataset_at(class_folders(tmp_path, {"a": 2, "b": 1}))


def test_unreadable_files_are_left_out_up_to_a_share(tmp_path):
    class_folders(tmp_path, {"a": 5, "b": 5})
    (tmp_path / "a/empty.jpg").touch()
    assert dataset_at(tmp_path).skipped == [(f"{tmp_path}/a/empty.jpg", "empty file")]
    for name in ("b/x.jpg", "b/y.jpg"):
        (tmp_path / name).write_text("text")
    with pytest.raises(UserError, match=r"3 of 13 files .* The limit is 20%"):
        dataset_at(tmp_path)
