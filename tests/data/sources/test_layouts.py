import shutil
import tarfile
import zipfile

import pytest

from netlib.base.errors import UserError
from netlib.data.sources import archives
from tests.support import class_folders, dataset_at, index_at, write_images


def labels_in(path, notices=None):
    return [(entry.label, entry.split) for entry in index_at(path, notices).entries]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("cat/1.png dog/1.PNG dog/more/2.png", "cat: dog: dog:"),
        ("wrap/per/cat/1.png wrap/per/dog/1.png", "cat: dog:"),
        ("cat.1.jpg dog.12.jpg st.bernard.3.jpg", "cat: dog: st.bernard:"),
        ("train/cat.1.jpg train/dog.1.jpg", "cat: dog:"),
        ("TEST/b/1.png Train/a/1.png Train/b/1.png Valid/b/1.png", "b:test a:train b:train b:val"),
        (
            "x/training_set/a/1.png x/training_set/b/1.png x/test_set/a/1.png",
            "a:test a:train b:train",
        ),
        (
            "train/train/a/1.png train/train/b/1.png validation/validation/a/1.png",
            "a:train b:train a:val",
        ),
        ("train/a.1.png train/b.1.png val/a.2.png", "a:train b:train a:val"),
        ("a/test/1.png a/train/1.png b/train/1.png", "a:test a:train b:train"),
        ("car/1.png plane/1.png train/1.png", "car: plane: train:"),
        ("a/no-extension b/1.png", "a: b:"),
    ],
)
def test_layouts_are_recognised(names, expected, tmp_path):
    write_images(tmp_path, names.split())
    assert labels_in(tmp_path) == [tuple(pair.split(":")) for pair in expected.split()]


@pytest.mark.parametrize("unlabelled", ["test/1.png", "test1/1.png", "test/unknown/1.png"])
def test_an_unlabelled_test_folder_is_left_out_with_a_notice(unlabelled, tmp_path):
    notices = []
    write_images(tmp_path, ["train/a/1.png", "train/b/1.png", unlabelled])
    assert labels_in(tmp_path, notices) == [("a", "train"), ("b", "train")]
    assert "unlabelled" in notices[0]


def test_litter_is_neither_class_nor_image(tmp_path):
    litter = [
        "a/._1.png",
        "a/Thumbs.db",
        ".git/1.png",
        "__MACOSX/a/1.png",
        "b/.thumbs/1.png",
        "old/wandb/x.png",
    ]
    write_images(tmp_path, ["a/1.png", "b/1.png", *litter])
    for name in ("a/notes.txt", "old/run.json", "old/split.csv"):
        (tmp_path / name).write_text("text")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert [entry.name for entry in index_at(tmp_path).entries] == ["a/1.png", "b/1.png"]


@pytest.mark.parametrize(
    "names",
    ["1.png 2.png", "train/a/1.png train/b/1.png extra/a/1.png", "val/a/1.png test/a/1.png", ""],
)
def test_an_ambiguous_layout_shows_the_accepted_ones(names, tmp_path):
    with pytest.raises(UserError, match="Accepted layouts"):
        index_at(write_images(tmp_path, names.split()))


def test_one_class_is_refused(tmp_path):
    with pytest.raises(UserError, match="has only cats"):
        dataset_at(class_folders(tmp_path, {"cats": 5}))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_equals_its_folder(kind, tmp_path):
    folder = class_folders(tmp_path / "in/wrapper", {"a": 6, "b": 6})
    packed = dataset_at(shutil.make_archive("photos", kind, tmp_path / "in"))
    assert packed.fingerprint("test") == dataset_at(folder).fingerprint("test")


@pytest.mark.parametrize(
    "name", ["../../../../escaped.png", "a\\..\\..\\escaped.png", "{}/escaped.png"]
)
def test_an_archive_cannot_write_outside(name, tmp_path):
    with zipfile.ZipFile("evil.zip", "w") as archive:
        archive.writestr(name.format(tmp_path), b"x")
    with pytest.raises(UserError, match="outside the archive"):
        index_at("evil.zip")
    assert not list(tmp_path.parent.rglob("escaped.png"))


def test_a_tar_s_symbolic_links_are_not_followed(tmp_path):
    class_folders(tmp_path / "in", {"a": 1, "b": 1})
    (tmp_path / "outside").mkdir()
    with tarfile.open("links.tar", "w") as archive:
        link = tarfile.TarInfo("a")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")
        archive.addfile(link)
        for name in ("a/0.png", "b/0.png"):
            archive.add(f"in/{name}", name)
    assert len(index_at("links.tar").entries) == 2
    assert not list((tmp_path / "outside").iterdir())


def test_damaged_and_oversized_archives_are_refused(tmp_path, monkeypatch):
    shutil.make_archive("big", "zip", class_folders(tmp_path / "in", {"a": 3, "b": 3}))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "big.zip").read_bytes()[:999])
    with pytest.raises(UserError, match="damaged"):
        index_at("cut.zip")
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="unpacks to more than"):
        index_at("big.zip")


def test_a_misspelt_dataset_gets_the_nearest_name():
    with pytest.raises(UserError, match="Did you mean coil20"):
        index_at("coil-20")


def test_a_run_inside_a_class_folder_adds_nothing_and_hides_nothing(tmp_path):
    write_images(tmp_path, ["cat/1.png", "dog/1.png", "cat/wandb/media/grad_cam.png"])
    for name in ("run.json", "split.csv", "predictions.csv"):
        (tmp_path / "cat" / name).write_text("{}")
    notices = []
    assert labels_in(tmp_path, notices) == [("cat", ""), ("dog", "")] and not notices


def test_naming_a_column_picks_the_table_over_the_folders(tmp_path):
    write_images(tmp_path, ["cat/1.png", "dog/1.png"])
    with pytest.raises(UserError, match="need a table"):
        index_at(tmp_path, label="age")
    (tmp_path / "ages.csv").write_text("file,age,owner no\ncat/1.png,old,1\ndog/1.png,young,2\n")
    notices = []
    assert [e.label for e in index_at(tmp_path, notices, label="age").entries] == ["old", "young"]
    assert "labels from 'age'. Ignored owner no;" in notices[0]


def test_classes_that_are_spelt_alike_are_pointed_out(tmp_path):
    notices = []
    dataset_at(class_folders(tmp_path, dict.fromkeys(["1", "1.0", "a b", "A_B", "10"], 5)), notices)
    assert notices == [
        "Treated as different classes, though spelt alike: '1' and '1.0', 'A_B' and 'a b'"
    ]


@pytest.mark.parametrize(
    ("names", "said"),
    [
        ("cat/cat.1.jpg dog/dog.1.jpg", "a folder per class"),
        ("cat.1.jpg dog.1.jpg", "file names"),
        (
            "train/train/cat.1.jpg train/train/dog.1.jpg test/cat.2.jpg test/dog.2.jpg",
            "file names, in split",
        ),
    ],
)
def test_the_layout_is_named_for_what_gave_the_labels(names, said, tmp_path):
    write_images(tmp_path, names.split())
    assert said in index_at(tmp_path).layout
