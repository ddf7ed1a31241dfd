"""--weights RUN: going on from an earlier run."""

import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import netlib
from netlib.base.errors import UserError
from netlib.models.saved import load_model, read_model, save_model
from netlib.train import command
from tests.support import (
    ROOT,
    assert_same_run,
    assert_same_weights,
    class_folders,
    fit,
    history_of,
    noise,
    result_of,
    rows_of,
    stop_after,
    weights_of,
)

BRIEF = ["--epochs", 1, "--no-report"]
STILL = [*BRIEF, "--lr", 0]
PREPROCESSING = ("image_size", "channels", "fit", "interpolation", "mean", "std")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run on JPEGs that are decoded below their size, so that their pixels depend on it."""
    root = tmp_path_factory.mktemp("earlier")
    for tint, label in enumerate("bd"):
        (root / "photos" / label).mkdir(parents=True)
        for number in range(30):
            noise([tint, number], (64, 64), tint).save(root / f"photos/{label}/{number}.jpg")
    options = "--model fastnet --image-size 12 --fit pad --interpolation bicubic --epochs 2"
    fit(root / "run", "--data", root / "photos", *options.split(), "--no-report")
    return root / "run"


@pytest.fixture
def photos(first, tmp_path):
    """The first run's images under other names."""
    for path in first.parent.glob("photos/*/*"):
        (tmp_path / "moved" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "moved" / path.parent.name / f"copy-{path.name}")
    return tmp_path / "moved"


def files_in(run, *splits):
    rows = rows_of(run / "split.csv")
    return {Path(row["path"]).read_bytes() for row in rows if row["split"] in splits}


def without_digests(run, folder):
    """A copy of the run whose model records as little of its images as format 1 did."""
    shutil.copytree(run, folder)
    save_model(load_model(run / "model.safetensors"), folder / "model.safetensors")
    return folder


def test_more_epochs_start_where_the_run_ended_and_cannot_end_below(first, tmp_path):
    options = ["--data", first.parent / "photos", "--weights", first, *BRIEF]
    result = fit(tmp_path / "run", *options, "--lr", 1e20)
    assert files_in(tmp_path / "run", "test") == files_in(first, "test")
    assert result["val_accuracy"] == result_of(first)["val_accuracy"]
    assert result["best_epoch"] == 0
    assert_same_weights(tmp_path / "run", first)
    before, after = (read_model(r / "model.safetensors").spec for r in (first, tmp_path / "run"))
    for name in ("name", "pretrained", *PREPROCESSING):
        assert getattr(after, name) == getattr(before, name)


def test_a_run_s_own_config_does_not_keep_it_from_going_on(first, tmp_path):
    fit(tmp_path / "run", "--config", first / "config.yaml", "--weights", first, *STILL)
    assert weights_of(tmp_path / "run")["head.weight"].equal(weights_of(first)["head.weight"])


def test_known_classes_keep_their_rows_and_more_data_keeps_the_preprocessing(
    first, photos, tmp_path
):
    class_folders(photos, {"a": 10, "b": 10, "c": 10})
    result = fit(tmp_path / "run", "--data", photos, "--weights", first, *STILL)
    assert result["classes"] == list("abcd")
    before, after = (weights_of(run)["head.weight"] for run in (first, tmp_path / "run"))
    torch.testing.assert_close(after[[1, 3]], before, rtol=0, atol=0)
    torch.testing.assert_close(after[0], before.mean(0))
    specs = (read_model(run / "model.safetensors").spec for run in (first, tmp_path / "run"))
    assert len({spec.mean for spec in specs}) == 1
    assert all(row["count"] for row in result["per_class"])


@pytest.mark.parametrize("way", ["run", "lone file", "backbone", "split.csv"])
def test_images_that_were_trained_on_are_never_scored(way, first, photos, tmp_path):
    weights = {
        "lone file": lambda: shutil.copy(first / "model.safetensors", "lone.safetensors"),
        "split.csv": lambda: without_digests(first, tmp_path / "old"),
    }.get(way, lambda: first)()
    options = ["--data", photos, "--weights", weights, "--seed", 1, "--image-size", 13, *BRIEF]
    fit(tmp_path / "run", *options, *["--no-inherit"] * (way == "backbone"))
    assert files_in(tmp_path / "run", "val", "test") == files_in(first, "val", "test")


@pytest.mark.parametrize("digests", [True, False])
def test_a_chain_of_runs_remembers_images_that_its_middle_never_saw(
    digests, first, photos, tmp_path
):
    start = first if digests else without_digests(first, tmp_path / "old")
    others = class_folders(tmp_path / "others", {"b": 10, "d": 10})
    fit(tmp_path / "second", "--data", others, "--weights", start, *BRIEF)
    shutil.copytree(others, photos, dirs_exist_ok=True)
    fit(tmp_path / "third", "--data", photos, "--weights", "second", "--seed", 2, *BRIEF)
    learnt = files_in(first, "train") | files_in(tmp_path / "second", "train")
    assert learnt.isdisjoint(files_in(tmp_path / "third", "val", "test"))


def test_a_given_test_split_loses_what_was_trained_on(first, tmp_path):
    rows = rows_of(first / "split.csv")
    leaked = next(row for row in rows if row["split"] == "train")
    leaked["split"] = "test"
    lines = ["path,label,split", *(",".join(row.values()) for row in rows)]
    Path("labels.csv").write_text("\n".join(lines))
    result = fit(tmp_path / "run", "--data", "labels.csv", "--weights", first, *BRIEF)
    assert result["duplicates"] == [leaked["path"]]
    assert files_in(tmp_path / "run", "test") == files_in(first, "test")


def test_data_that_was_all_trained_on_is_refused_in_a_dry_run_too(first, photos, tmp_path):
    scored = files_in(first, "val", "test")
    for path in photos.glob("*/*"):
        if path.read_bytes() in scored:
            path.unlink()
    options = ["--data", str(photos), "--weights", str(first), "--no-report"]
    with pytest.raises(UserError, match="the earlier run trained on too many"):
        fit(tmp_path / "run", *options)
    with pytest.raises(UserError, match="the earlier run trained on too many"):
        command([*options, "--dry-run"])


def test_a_run_of_format_1_is_gone_on_from(tmp_path, capsys):
    old = shutil.copytree(ROOT / "tests/released/format-1/finished", tmp_path / "old")
    tested = {row["path"] for row in rows_of(old / "predictions.csv")}
    options = ["--data", "digits", "--weights", old, *BRIEF]
    result = fit(tmp_path / "unlisted", *options)
    assert "does not record its training images" in capsys.readouterr().out
    assert history_of(tmp_path / "unlisted")[0]["val/accuracy"] == result_of(old)["val_accuracy"]
    assert result["model"] == "lenet-relu"

    shutil.copy(tmp_path / "unlisted/split.csv", old)  # the same seed gave the same split
    scored = {row["path"] for row in rows_of(old / "split.csv") if row["split"] != "train"}
    fit(tmp_path / "listed", *options, "--seed", 1)
    assert tested < scored
    assert {row["path"] for row in rows_of("listed/predictions.csv")} < scored


def test_a_backbone_alone_brings_neither_head_nor_preprocessing(first, photos, tmp_path, capsys):
    options = ["--data", photos, "--model", "fastnet", "--no-inherit", "--image-size", 12, *STILL]
    fit(tmp_path / "run", *options, "--weights", first, "--freeze")
    before, after = weights_of(first), weights_of(tmp_path / "run")
    assert not after["head.weight"].any()
    assert all(after[name].equal(before[name]) for name in before if "head" not in name)
    assert read_model(tmp_path / "run/model.safetensors").spec.fit == "stretch"
    assert "does not record" not in capsys.readouterr().out
    fit(tmp_path / "again", *options, "--weights", without_digests(first, tmp_path / "old"))
    assert "does not record its training images" in capsys.readouterr().out


def test_it_resumes_and_repeats_bit_for_bit(first, photos, tmp_path):
    options = ["--data", photos, "--weights", first, *BRIEF, "--batch-size", 8, "--keep", "latest"]
    assert fit(tmp_path / "whole", *options)["best_epoch"] == 1
    stop_after(2, tmp_path / "broken", *options)
    fit(tmp_path / "broken", *options)
    fit(tmp_path / "repeat", "--config", "whole/config.yaml")
    for other in ("broken", "repeat"):
        assert_same_run(tmp_path / "whole", tmp_path / other)


def small(num_classes, in_chans):
    # As many hidden units as the first run has classes, which must not pass for a head.
    return nn.Sequential(nn.Flatten(), nn.Linear(in_chans * 64, 2), nn.Linear(2, num_classes))


def test_the_user_s_own_network_takes_new_classes(photos, tmp_path):
    options = {"data": photos, "epochs": 1, "report": False}
    before = netlib.fit(model=small, image_size=8, **options).folder
    with pytest.raises(UserError, match="Name its function again"):
        netlib.fit(weights=before, **options)
    with pytest.raises(UserError, match="for netlib's models"):  # nor is its name ever imported
        netlib.fit(weights=before, inherit=False, **options)
    class_folders(photos, {"a": 10})
    after = netlib.fit(model=small, weights=before, lr=0, **options)
    old, new = weights_of(before), weights_of(after.folder)
    assert new["backbone.1.weight"].equal(old["backbone.1.weight"])
    assert new["backbone.2.weight"][1:].equal(old["backbone.2.weight"])
    assert len(after.predictor().predict(photos / "a")) == 10

    def other(num_classes, in_chans):
        return nn.Sequential(nn.Flatten(), nn.Linear(in_chans * 64, num_classes))

    with pytest.raises(UserError, match="does not fit this network"):
        netlib.fit(model=other, weights=before, **options)


def test_a_grey_network_takes_imagenet_s_normalisation_again(tmp_path):
    options = ["--data", "digits", "--normalize", "imagenet", *BRIEF]
    fit(tmp_path / "first", *options, "--model", "lenet-relu", "--image-size", 12)
    fit(tmp_path / "second", *options, "--weights", "first")
    assert len({read_model(path).spec.mean for path in tmp_path.glob("*/model.safetensors")}) == 1


def test_another_model_or_an_unfinished_run_is_refused(first, photos, tmp_path):
    with pytest.raises(UserError, match=r"holds a fastnet\. Leave out --model lenet"):
        fit(tmp_path / "run", "--data", photos, "--weights", first, "--model", "lenet")
    stop_after(1, tmp_path / "stopped", "--data", photos, "--weights", first, "--no-report")
    with pytest.raises(UserError, match="has not finished"):
        fit(tmp_path / "run", "--data", photos, "--weights", "stopped")
