"""netlib audit, on data with one flaw of each kind, and --exclude."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from netlib.audit.classes import confused, shortcuts
from netlib.audit.oddities import outliers
from netlib.base.errors import UserError
from netlib.config import recipes
from tests.browser import pictures_loaded
from tests.data.test_copies import save
from tests.support import QUICK, class_folders, fit, index_at, netlib, rows_of, scene
from tests.training.test_strategy import SMALL, put_weights

TINTS = {"<b>red": "red", "=1+1": "lime", "twin": "blue", "twin's twin": "blue", "png": "yellow"}


def tinted(seed, tint, size=(64, 48)):
    return Image.blend(scene(seed, size), Image.new("RGB", size, tint), 0.7)


def audit(data, out):
    put_weights(SMALL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipes, "BACKBONE", SMALL)
        return netlib("audit", data, "--out", out)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("flawed")
    for at, (name, tint) in enumerate(TINTS.items()):
        (root / name).mkdir()
        for n in range(30):
            tinted([at, n], tint).save(root / name / f"{n}.{'png' if name == 'png' else 'jpg'}")
    for name in ("<i>wrong.jpg", "<i>wrong, again.jpg"):  # copies must not vouch for each other
        tinted(101, "lime").resize((60 + len(name), 48)).save(root / "<b>red" / name)
    shutil.copy(root / "=1+1/0.jpg", root / "twin/disputed.jpg")
    Image.new("RGB", (64, 48), "white").save(root / "twin/blank.jpg")
    tinted(102, "blue", (12, 9)).save(root / "twin/tiny.jpg")
    before = {path: path.read_bytes() for path in root.glob("*/*")}
    assert audit(root, root / "audit") == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    return root


def section(photos, title):
    page = (photos / "audit/audit.html").read_text()
    return next(part for part in page.split("<h2")[1:] if f">{title}: " in part)


def test_wrong_labels_come_first_with_the_right_ones(photos):
    suspects = rows_of(photos / "audit/suspects.csv")
    assert [*suspects[0]] == ["path", "label", "suggested", "score"]
    first = {Path(row["path"]).name: row["suggested"] for row in suspects[:4]}
    wrong = ("<i>wrong.jpg", "<i>wrong, again.jpg", "disputed.jpg")
    assert {first.get(name) for name in wrong} == {"'=1+1"}
    scores = [float(row["score"]) for row in suspects]
    assert scores == sorted(scores, reverse=True)


def test_copies_are_listed_with_their_group_and_split(photos):
    copies = {Path(row["path"]).name: row for row in rows_of(photos / "audit/copies.csv")}
    assert copies.keys() == {"<i>wrong.jpg", "<i>wrong, again.jpg", "disputed.jpg", "0.jpg"}
    assert (
        copies["0.jpg"]["group"]
        == copies["disputed.jpg"]["group"]
        != copies["<i>wrong.jpg"]["group"]
    )
    assert copies["<i>wrong.jpg"]["split"] == copies["<i>wrong, again.jpg"]["split"] != ""


@pytest.mark.parametrize(
    ("title", "shown"),
    [
        ("Shortcuts", "<td>png</td><td>file type</td><td>.png</td>"),
        ("Copies with different labels", "disputed.jpg"),
        ("Classes that are hard to tell apart", "twin and twin&#39;s twin"),
        ("Blank images", "blank.jpg"),
        ("Tiny images", "tiny.jpg"),
    ],
)
def test_the_page_shows_each_flaw_and_no_other(photos, title, shown):
    assert shown in section(photos, title) and f">{title}: 1<" in section(photos, title)


def test_the_page_keeps_names_as_text_and_needs_no_other_file(photos):
    page = (photos / "audit/audit.html").read_text()
    assert "blank.jpg" in section(photos, "Outliers")
    assert "<b>red" not in page and "<i>" not in page and "&lt;i&gt;wrong.jpg" in page
    assert pictures_loaded(photos / "audit/audit.html") > 12


def test_an_audit_is_neither_overwritten_nor_taken_for_data(photos):
    with pytest.raises(UserError, match="already holds"):
        audit(photos, photos / "audit")
    notices = []
    assert {entry.label for entry in index_at(photos, notices).entries} == {*TINTS} and not notices


def test_data_too_leaky_to_train_on_is_audited(tmp_path):
    for n in range(12):
        for split, side in (("train", 64), ("test", 50)):
            save(
                scene(n).resize((side, side)), tmp_path / "data" / split / "ab"[n % 2] / f"{n}.jpg"
            )
    with pytest.raises(UserError, match="each is a copy"):
        fit(tmp_path / "run", *QUICK, "--data", tmp_path / "data")
    assert audit(tmp_path / "data", tmp_path / "audit") == 0
    assert len(rows_of(tmp_path / "audit/copies.csv")) == 24


def test_several_labels_to_an_image(tmp_path):
    rows = ["path,red,blue"]
    for n in range(80):
        red, blue = n % 2, n // 2 % 2
        tinted(n, (255 * red, 0, 255 * blue)).save(tmp_path / f"{n}.jpg")
        rows.append(f"{n}.jpg,{red},{0 if n == 7 else blue}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert audit(tmp_path / "labels.csv", tmp_path / "audit") == 0
    first = rows_of(tmp_path / "audit/suspects.csv")[0]
    assert (Path(first["path"]).name, first["label"], first["suggested"]) == (
        "7.jpg",
        "red",
        "blue;red",
    )


@pytest.mark.parametrize("seed", range(5))
def test_chance_alone_gives_no_finding(seed):
    draws = np.random.default_rng(seed)
    labels = np.sort(draws.integers(0, 2 + seed, 100 * (1 + seed)))
    sizes = {"one size": [1] * len(labels), "any size": draws.integers(0, 50, len(labels))}
    properties = {name: (keys, [*map(str, keys)]) for name, keys in sizes.items()}
    assert not shortcuts(np.eye(2 + seed)[labels], properties)
    assert not confused(labels, np.where(draws.random(len(labels)) < 0.1, 0, labels))
    assert len(outliers(draws.normal(size=(300, 128)))) < 3


def test_a_size_that_is_larger_in_one_class_is_a_shortcut():
    labels = np.arange(120) % 3
    areas = np.random.default_rng(0).uniform(0, 1, 120) + (labels == 2)
    (found,) = shortcuts(np.eye(3)[labels], {"size": (areas, [*map(str, areas)])})
    assert found.name == 2


def test_exclude_trains_without_the_suspects_wherever_the_data_has_moved(photos, tmp_path):
    suspects = rows_of(photos / "audit/suspects.csv")
    moved = shutil.copytree(photos, tmp_path / "moved")
    fit(tmp_path / "run", *QUICK, "--data", moved, "--exclude", photos / "audit/suspects.csv")
    used = {Path(row["path"]).parts[-2:] for row in rows_of(tmp_path / "run/split.csv")}
    assert len(used) > 80 and used.isdisjoint(Path(row["path"]).parts[-2:] for row in suspects)


@pytest.mark.parametrize(
    ("content", "count"),
    [
        (b"path,label,suggested,score\n", 0),
        ("a/1.png\ne\u0301/2.png\n".encode(), 2),
        ("Path;Remark\r\na\\1.png;blurred\r\ngone.png;\r\n".encode("utf-16"), 1),
    ],
)
def test_exclude_takes_a_table_as_people_save_it(content, count, tmp_path):
    (tmp_path / "bad.csv").write_bytes(content)
    photos = class_folders(tmp_path / "photos", {"a": 8, "é": 8})
    result = fit(tmp_path / "run", *QUICK, "--data", photos, "--exclude", "bad.csv")
    assert sum(result["counts"].values()) == 16 - count == 16 - len(result["skipped_files"])


@pytest.mark.parametrize(
    ("name", "cause"), [("absent.csv", "no file"), ("other.csv", "None of the images")]
)
def test_exclude_refuses_a_table_that_would_do_nothing(name, cause, tmp_path):
    (tmp_path / "other.csv").write_text("path\ncats/1.jpg\n")
    with pytest.raises(UserError, match=cause):
        fit(tmp_path / "run", *QUICK, "--exclude", name)
