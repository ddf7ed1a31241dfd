"""Inputs that are easily misread: each is read rightly, or stops with the command for each way."""

import json
import shlex
from collections import Counter

import openpyxl
import pytest

from netlib.base.errors import UserError
from netlib.config.options import from_arguments
from tests.support import class_folders, dataset_at, index_at, write_images


def write(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(rows) + "\n")
    return path


def labels_in(path, **options):
    return {entry.name: entry.label for entry in index_at(path, **options).entries}


def refusal(path, **options):
    with pytest.raises(UserError) as caught:
        dataset_at(path, **options)
    return str(caught.value)


def numbered(root, folder, numbers, form="{}.jpg"):
    return write_images(root, [f"{folder}/{form.format(number)}" for number in numbers])


@pytest.mark.parametrize("table", ["train.csv", "labels.csv"])
@pytest.mark.parametrize("whole_folder", [True, False])
def test_a_missing_training_file_is_not_taken_from_the_test_folder(table, whole_folder, tmp_path):
    numbered(tmp_path, "test", range(1, 41))
    numbered(tmp_path, "train", set(range(1, 41)) - {3, 4, 5})
    write(tmp_path / table, "id,label", *(f"{n},{'ab'[n % 2]}" for n in range(1, 41)))
    write(tmp_path / "test.csv", "id", *map(str, range(1, 41)))
    write(tmp_path / "sample_submission.csv", "id,label", *(f"{n},a" for n in range(1, 41)))
    index = index_at(tmp_path if whole_folder else tmp_path / table)
    assert Counter(entry.name.split("/")[0] for entry in index.entries) == {"train": 37}
    assert [entry.name for entry in index.missing] == ["3", "4", "5"]


def test_a_missing_file_from_another_machine_is_not_taken_from_the_test_folder(tmp_path):
    numbered(numbered(tmp_path, "train", [1, 2]), "test", [3])
    rows = (f"/kaggle/train/{n}.jpg,{n}" for n in (1, 2, 3))
    assert list(labels_in(write(tmp_path / "all.csv", "path,label", *rows))) == [
        "train/1.jpg",
        "train/2.jpg",
    ]


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "FALSE"), ("1", ""), ("1", "-1")]
)
def test_one_hot_columns_give_one_label_each(yes, no, tmp_path):
    numbered(tmp_path, "images", range(6))
    rows = (f"{n}," + ",".join(yes if n % 3 == k else no for k in range(3)) for n in range(6))
    index = index_at(write(tmp_path / "train.csv", "image_id,healthy,rust,scab", *rows))
    assert [entry.label for entry in index.entries] == ["healthy", "rust", "scab"] * 2
    assert not index.multi_label


def test_roboflow_s_tables_give_the_splits_and_its_unlabelled_images_are_no_class(tmp_path):
    for split in ("train", "valid", "test"):
        numbered(tmp_path, split, range(3))
        rows = ("0.jpg, 1, 0, 0", "1.jpg, 0, 0, 1", "2.jpg, 0, 1, 0")
        write(tmp_path / split / "_classes.csv", "filename, Blue Nail, Unlabeled, White", *rows)
    write(tmp_path / "README.roboflow.txt", "Exported on a Monday")
    assert {entry[1:3] for entry in index_at(tmp_path).entries} == {
        (label, split) for label in ("Blue Nail", "White") for split in ("train", "val", "test")
    }


@pytest.mark.parametrize(
    "cell",
    [
        str,
        json.dumps,
        lambda names: str(tuple(names)),
        lambda names: str(names).replace(",", ""),
        lambda names: f"[{', '.join(names)}]",
        lambda names: json.dumps({"choices": names}) if names[1:] else names[0],
        *(separator.join for separator in ("|", ";", ", ", " ")),
    ],
    ids=range(10),
)
def test_lists_of_labels_are_multi_label(cell, tmp_path):
    sets = [["red"], ["blue"], ["green"], ["red", "blue"], ["green", "red"], ["blue", "green"]]
    numbered(tmp_path, "images", range(6))
    rows = ('{},"{}"'.format(n, cell(names).replace('"', '""')) for n, names in enumerate(sets))
    index = index_at(write(tmp_path / "labels.csv", "id,label", *rows))
    assert index.multi_label
    assert [index.classes_of(entry.label) for entry in index.entries] == [*map(sorted, sets)]


@pytest.mark.parametrize(
    "names",
    [
        ["red apple", "green apple", "red pear", "green pear"],
        ["collie", "Border collie", "golden retriever", "Shih Tzu"],
        ["tench, Tinca tinca", "maillot", "maillot, tank suit", "goldfish, Carassius auratus"],
        ["(none)", "[a", "b]", "{c}"],
    ],
)
def test_long_names_stay_whole(names, tmp_path):
    numbered(tmp_path, "images", range(4))
    table = write(
        tmp_path / "t.csv", "id,label", *(f'{n},"{name}"' for n, name in enumerate(names))
    )
    assert list(labels_in(table).values()) == names and not index_at(table).multi_label


def test_cells_that_could_be_either_stop_with_both_commands(tmp_path):
    names = ["apple", "apple scab", "grape", "grape scab", "grape rot"]
    numbered(tmp_path, "images", range(4))
    table = write(
        tmp_path / "t.csv",
        "id,label",
        *(f"{n},{name}" for n, name in enumerate(names[:3] + names[4:])),
    )
    message = refusal(table)
    assert "--label-separator none for 4" in message and "--label-separator ' ' for 4" in message
    assert not index_at(table, label_separator="none").multi_label
    typed = from_arguments(["--data", "x", *shlex.split("--label-separator ' '")]).given
    assert index_at(table, label_separator=typed["label_separator"]).multi_label


def test_several_possible_label_columns_are_named_and_each_command_works(tmp_path):
    numbered(tmp_path, "leaf", range(12))
    rows = (f"{n},{n % 3},{n % 2},{n // 6},{n % 4}" for n in range(12))
    write(tmp_path / "dataset.csv", "id,stress,miner,rust,severity", *rows)
    message = refusal(tmp_path)
    assert all(
        f"--label-column {name} (" in message for name in ("stress", "severity", "miner,rust")
    )
    assert set(labels_in(tmp_path, label="stress").values()) == {"0", "1", "2"}
    assert set(labels_in(tmp_path, label="miner,rust").values()) == {
        "",
        "miner",
        "rust",
        "miner;rust",
    }
    assert "'severity' holds 0, 1, 2, 3" in refusal(tmp_path, label="rust,severity")


@pytest.mark.parametrize(
    "words", ["--label-column a,b", "--label-column a b", "--label-column a --label-column=b"]
)
def test_several_label_columns_can_be_typed_in_any_usual_way(words):
    assert from_arguments([*words.split(), "--data", "x"]).given["label_column"] == "a,b"


@pytest.mark.parametrize(
    ("header", "yes", "no", "split"),
    [
        ("is_valid", "True", "False", "val"),
        ("is_test", "1", "0", "test"),
        ("is_train", "0", "1", "test"),
    ],
)
@pytest.mark.parametrize("class_folder", [True, False])
def test_a_flag_column_gives_the_split(header, yes, no, split, class_folder, tmp_path):
    names = [f"{'ab'[n % 2] if class_folder else 'all'}/{n}.jpg" for n in range(40)]
    rows = (f"{name},{'ab'[n % 2]},{yes if n < 10 else no}" for n, name in enumerate(names))
    write(write_images(tmp_path, names) / "labels.csv", f"path,label,{header}", *rows)
    dataset = dataset_at(tmp_path)
    assert set(dataset.index.names(dataset.rows[split])) == set(names[:10])


def test_a_table_without_a_split_column_keeps_the_split_folders(tmp_path):
    numbered(numbered(tmp_path, "train", [0, 1]), "test", [2])
    write(tmp_path / "labels.csv", "id,label", "0,a", "1,b", "2,a")
    assert [entry.split for entry in index_at(tmp_path).entries] == ["test", "train", "train"]


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_label_studio_s_uploads_are_found(kind, tmp_path):
    write_images(tmp_path, [f"écran {n}.jpg" for n in range(4)])
    uploads = [f"/data/upload/1/1a2b3c4{n}-%C3%A9cran_{n}.jpg" for n in range(4)]
    if kind == "csv":
        rows = (f"{3 - n},{upload},{'ab'[n % 2]},7,2.{n}" for n, upload in enumerate(uploads))
        write(tmp_path / "export.csv", "id,image,mood,annotator,lead_time", *rows)
    else:

        def task(n):
            result = [{"from_name": "mood", "value": {"choices": ["ab"[n % 2]]}}]
            annotations = [{"result": result}, {"result": [], "was_cancelled": True}]
            return {"id": 3 - n, "data": {"image": uploads[n]}, "annotations": annotations}

        write(tmp_path / "export.json", json.dumps([*map(task, range(4))]))
    assert labels_in(tmp_path) == {f"écran {n}.jpg": "ab"[n % 2] for n in range(4)}


def test_numbers_find_names_with_zeros_unless_a_name_is_exact(tmp_path):
    numbered(numbered(tmp_path, "img", [7, 8, 9], "{:04}.jpg"), "img", [7])
    book = openpyxl.Workbook()
    for row in (["Counted in May"], ["id", "label"], [7, 1], [8, 2], [9, 1], ["0009", None]):
        book.active.append(row)
    book.active.merge_cells("B5:B6")
    book.create_sheet("Notes", 0).append(["nothing", "here"])
    book.save(tmp_path / "labels.xlsx")
    assert labels_in(tmp_path) == {"img/7.jpg": "1", "img/0008.jpg": "2", "img/0009.jpg": "1"}


def test_tiny_imagenet_s_val_labels_come_from_its_text_file(tmp_path):
    for name in ("n01", "n02"):
        numbered(tmp_path, f"train/{name}/images", range(2), name + "_{}.JPEG")
        write(
            tmp_path / f"train/{name}/{name}_boxes.txt",
            f"{name}_0.JPEG\t0\t1\t9\t9",
            f"{name}_1.JPEG\t0\t2\t9\t9",
        )
    numbered(numbered(tmp_path, "val/images", range(2)), "test/images", range(2))
    write(tmp_path / "val/val_annotations.txt", "0.jpg\tn02\t0\t1\t8\t9", "1.jpg\tn01\t0\t2\t9\t9")
    write(tmp_path / "words.txt", "n01\tfish", "n02\tfrog")
    notices = []
    entries = index_at(tmp_path, notices).entries
    assert [e[:2] for e in entries if e.split == "val"] == [
        ("val/images/0.jpg", "n02"),
        ("val/images/1.jpg", "n01"),
    ]
    assert len(entries) == 6 and "2 unlabelled images" in notices[-1]


def test_nested_class_folders_stop_with_a_command_for_each_depth(tmp_path):
    class_folders(
        tmp_path, dict.fromkeys(["apple/healthy", "apple/scab", "grape/healthy", "grape/rot"], 4)
    )
    message = refusal(tmp_path)
    assert "--class-depth 1 for 2 classes" in message and "--class-depth 2 for 4" in message
    assert dataset_at(tmp_path, class_depth=1).classes == ["apple", "grape"]
    assert dataset_at(tmp_path, class_depth=2).classes[1:3] == ["apple/scab", "grape/healthy"]


def test_dated_or_numbered_subfolders_belong_to_their_class(tmp_path):
    class_folders(tmp_path, dict.fromkeys(["a/2023", "a/2024-05", "b/batch 1", "b/batch 2"], 2))
    notices = []
    assert dataset_at(tmp_path, notices).classes == ["a", "b"] and "--class-depth 2" in notices[0]


@pytest.mark.parametrize("second", ["table", "folders"])
def test_two_datasets_in_one_folder_are_both_named(second, tmp_path):
    class_folders(tmp_path / "closeups/train", {"rust": 3, "mould": 3})
    if second == "table":
        write(
            numbered(tmp_path, "leaves", range(4)) / "leaves.csv", "id,label", "0,a", "1,b", "2,a"
        )
    else:
        class_folders(tmp_path / "leaves", {"a": 3, "b": 3})
    message = refusal(tmp_path)
    assert f"--data {tmp_path}/closeups" in message and f"--data {tmp_path}/leaves" in message


def test_folders_and_a_table_that_disagree_stop_with_both_commands(tmp_path):
    numbered(numbered(tmp_path, "part_1", range(4)), "part_2", range(4, 8))
    rows = [f"{n},{'ab'[n % 2]},{n % 3}" for n in range(8)]
    for header in ("id,label,age", "id,dx,age"):
        write(tmp_path / "meta.csv", header, *rows)
        message = refusal(tmp_path)
        assert "--class-depth 1" in message and f"--label-column {header.split(',')[1]}" in message
    assert set(labels_in(tmp_path, label="dx").values()) == {"a", "b"}
    assert set(labels_in(tmp_path, class_depth=1).values()) == {"part_1", "part_2"}


def test_two_tables_of_labels_stop_with_both_commands(tmp_path):
    numbered(tmp_path, "images", range(2))
    for name in ("old.csv", "new.csv"):
        write(tmp_path / name, "id,label", "0,a", "1,b")
    assert f"--data {tmp_path}/new.csv, --data {tmp_path}/old.csv" in refusal(tmp_path)


@pytest.mark.parametrize("link", ["test", "train/st. bernard", "labels.csv"])
def test_a_broken_link_stops_with_its_name(link, tmp_path):
    class_folders(tmp_path / "train", {"a": 4, "b": 4})
    (tmp_path / link).symlink_to("not-mounted")
    assert f"{tmp_path / link} is a link to not-mounted" in refusal(tmp_path)


@pytest.mark.parametrize(("folder", "count"), [("a", 30), ("c", 3)])
def test_files_of_an_unknown_format_stop_unless_they_may_be_skipped(folder, count, tmp_path):
    class_folders(tmp_path, {"a": 20, "b": 20})
    for number in range(count):
        write(tmp_path / folder / f"raw{number}.cr3", "sensor data")
    write(tmp_path / "a/0.cr3", "the same shot as 0.png")
    message, notices = refusal(tmp_path), []
    assert f"{count} .cr3" in message and "--skip-missing" in message
    assert len(index_at(tmp_path, notices, skip_missing=True).entries) == 40
    assert f"{count} .cr3" in notices[0]


def test_many_missing_files_stop_unless_they_may_be_skipped(tmp_path):
    numbered(tmp_path, "images", range(10))
    write(tmp_path / "labels.csv", "id,label", *(f"{n},{n % 2}" for n in range(30)))
    assert "add --skip-missing to go on with the other 10" in refusal(tmp_path)
    assert len(dataset_at(tmp_path, skip_missing=True).skipped) == 20


def test_a_table_in_a_subfolder_splits_alike_however_it_is_reached(tmp_path):
    numbered(tmp_path, "set/images", range(9))
    table = write(tmp_path / "set/labels.csv", "id,label", *(f"{n},{n % 2}" for n in range(9)))
    assert index_at(tmp_path).entries == index_at(table).entries


def test_a_table_finds_images_in_a_folder_beside_its_own(tmp_path):
    numbered(tmp_path, "images", range(4))
    write(tmp_path / "lists/train.txt", "0.jpg a", "1.jpg b")
    write(tmp_path / "lists/val.txt", "2.jpg a", "3.jpg b")
    assert [entry.split for entry in index_at(tmp_path).entries] == ["train", "train", "val", "val"]
