"""Folders whose names, or the tables beside them, say more than a class."""

import pytest

from tests.data.sources.test_readings import labels_in, numbered, refusal, write
from tests.support import class_folders, index_at, write_images


def splits_in(path, **options):
    return {entry.name: entry.split for entry in index_at(path, **options).entries}


@pytest.mark.parametrize(
    "folders",
    [
        {"seg_train/seg_train": "train", "seg_test/seg_test": "test"},
        {"train2017": "train", "val2017": "val"},
        {"TrainImages": "train", "TestImages": "test"},
        {"train": "train", "eval": "val", "holdout": "test"},
    ],
)
def test_a_split_s_word_within_a_folder_s_name_makes_it_a_split(folders, tmp_path):
    expected = {f"{f}/{c}/1.jpg": (c, split) for f, split in folders.items() for c in "ab"}
    entries = index_at(write_images(tmp_path, expected)).entries
    assert {entry.name: entry[1:3] for entry in entries} == expected


def test_classes_with_a_split_s_word_stay_classes(tmp_path):
    names = ["bullet train", "test tube", "cat"]
    entries = index_at(class_folders(tmp_path, dict.fromkeys(names, 2))).entries
    assert {entry[1:3] for entry in entries} == {(name, "") for name in names}


@pytest.mark.parametrize("inner", [("0", "1", "2"), ("n01440764", "n02102040")])
def test_numbered_classes_within_folders_stop(inner, tmp_path):
    write_images(tmp_path, [f"{top}/{name}/1.jpg" for top in ("mnist", "svhn") for name in inner])
    assert "--class-depth 2" in refusal(tmp_path)


@pytest.mark.parametrize("images", ["", "images/"])
def test_folders_that_each_hold_a_table_of_labels_are_datasets(images, tmp_path):
    for name in ("pets", "plants"):
        numbered(tmp_path / name, images or ".", range(4))
        rows = (f"{images}{n}.jpg,{name}{n % 2}" for n in range(4))
        write(tmp_path / name / "labels.csv", "path,label", *rows)
    message = refusal(tmp_path)
    assert all(f"--data {tmp_path / name}" in message for name in ("pets", "plants"))
    assert set(labels_in(tmp_path / "pets").values()) == {"pets0", "pets1"}


def test_a_table_in_each_class_folder_changes_nothing(tmp_path):
    for name in ("stop", "yield"):
        numbered(tmp_path, name, range(4))
        rows = (f"{n}.jpg;{30 + n % 2};{name}" for n in range(4))
        write(tmp_path / name / f"GT-{name}.csv", "Filename;Width;Class", *rows)
    assert set(labels_in(tmp_path).values()) == {"stop", "yield"}


def test_lists_beside_class_folders_give_the_splits(tmp_path):
    class_folders(tmp_path, {"a": 3, "b": 3})
    write(tmp_path / "train.txt", *(f"{c}/{n}.png" for c in "ab" for n in (0, 1)))
    write(tmp_path / "test.txt", "a/2.png", "b/2.png")
    assert splits_in(tmp_path) == {
        f"{c}/{n}.png": "test" if n == 2 else "train" for c in "ab" for n in range(3)
    }


def test_a_table_beside_class_folders_gives_the_groups(tmp_path):
    class_folders(tmp_path, {"a": 4, "b": 4})
    patients = {f"{c}/{n}.png": f"{c}{n // 2}" for c in "ab" for n in range(4)}
    write(tmp_path / "meta.csv", "path,patient_id", *map(",".join, patients.items()))
    assert {entry.name: entry.group for entry in index_at(tmp_path).entries} == patients


def test_a_column_of_splits_is_known_by_its_cells(tmp_path):
    numbered(tmp_path, "images", range(4))
    rows = (f"{n}.jpg,{'ab'[n % 2]},{'TRAIN' if n < 2 else 'TEST'}" for n in range(4))
    table = write(tmp_path / "all.csv", "file,label,usage_in_paper", *rows)
    assert [*splits_in(table).values()] == ["train", "train", "test", "test"]


def test_two_flag_columns_give_three_splits(tmp_path):
    numbered(tmp_path, "images", range(3))
    rows = ("0.jpg,a,0,0", "1.jpg,b,1,0", "2.jpg,a,0,1")
    table = write(tmp_path / "all.csv", "file,label,is_valid,is_test", *rows)
    assert [*splits_in(table).values()] == ["train", "val", "test"]


def test_a_missing_train_folder_is_not_replaced_by_the_test_folder(tmp_path):
    numbered(tmp_path, "test", range(6))
    table = write(tmp_path / "train.csv", "id,label", *(f"{n},{'ab'[n % 2]}" for n in range(6)))
    assert "Not found" in refusal(table)


def test_a_row_for_each_label_stops_with_both_commands(tmp_path):
    numbered(tmp_path, "images", range(4))
    rows = [f"{n}.jpg,{name}" for n in range(4) for name in ("sky", "sea", "sand")[: 1 + n % 3]]
    table = write(tmp_path / "tags.csv", "file,tag", *rows)
    assert all(f"--label-separator {way}" in refusal(table) for way in ("rows", "none"))
    assert [*labels_in(table, label_separator="rows").values()] == [
        "sky",
        "sea;sky",
        "sand;sea;sky",
        "sky",
    ]


def test_a_split_s_table_may_lack_the_column_of_a_class_that_it_does_not_hold(tmp_path):
    for split, classes in (("train", "ant bee cow"), ("test", "ant cow")):
        names = classes.split()
        numbered(tmp_path, split, range(len(names)))
        rows = (
            f"{n}.jpg," + ",".join("01"[k == own] for k in names) for n, own in enumerate(names)
        )
        write(tmp_path / split / "_classes.csv", ",".join(["filename", *names]), *rows)
    assert labels_in(tmp_path)["test/1.jpg"] == "cow"


@pytest.mark.parametrize(
    "text",
    [
        '{"0.jpg": "a", "1.jpg": "b"}',
        '{"file": {"0": "0.jpg", "1": "1.jpg"}, "label": {"0": "a", "1": "b"}}',
        '{"file": "0.jpg", "label": "a"}\n{"file": "1.jpg", "label": "b"}',
    ],
)
def test_json_in_its_usual_shapes(text, tmp_path):
    numbered(tmp_path, "images", range(2))
    assert [*labels_in(write(tmp_path / "labels.json", text)).values()] == ["a", "b"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["[0.9, 0.1]", "[0.2, 0.8]"], "holds chances"), (["[0, 18]", "[18, 65]"], "one class or")],
)
def test_chances_and_ranges_are_not_lists_of_classes(cells, cause, tmp_path):
    numbered(tmp_path, "images", range(2))
    rows = (f'{n}.jpg,"{cell}"' for n, cell in enumerate(cells))
    assert cause in refusal(write(tmp_path / "labels.csv", "file,label", *rows))
