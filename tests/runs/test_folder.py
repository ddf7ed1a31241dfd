"""The run folder: who can read it, what survives a power cut, and what damage to it says."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from netlib.base.errors import UserError
from tests.support import QUICK, class_folders, fit, netlib, rows_of, stop_after


@pytest.mark.parametrize(("mask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_every_file_has_the_permissions_that_the_umask_gives(mask, mode, tmp_path):
    before = os.umask(mask)
    try:
        fit(tmp_path / "finished", *QUICK, "--epochs", 1)
        stop_after(1, tmp_path / "stopped", *QUICK)
    finally:
        os.umask(before)
    files = [path for path in tmp_path.rglob("[!.]*") if path.is_file()]
    assert sum(path.suffix == ".safetensors" for path in files) == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {mode}


def test_every_rename_follows_a_sync_of_its_file_and_precedes_one_of_its_folder(
    tmp_path, monkeypatch
):
    events, fsync, rename = [], os.fsync, os.replace
    monkeypatch.setattr(
        os, "fsync", lambda fd: events.append(Path(f"/proc/self/fd/{fd}").resolve()) or fsync(fd)
    )
    monkeypatch.setattr(
        os, "replace", lambda *paths: events.append(tuple(map(Path, paths))) or rename(*paths)
    )
    fit(tmp_path, *QUICK, "--epochs", 1, "--batch-size", 512, "--checkpoint-minutes", 0)
    renames = [(at, *event) for at, event in enumerate(events) if isinstance(event, tuple)]
    assert {"model.safetensors", "result.json", "step-000000001.safetensors"} <= {
        target.name for *_, target in renames
    }
    for at, scratch, target in renames:
        assert (events[at - 1], events[at + 1]) == (scratch, target.parent)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    fit(folder := tmp_path_factory.mktemp("finished"), *QUICK)
    return folder


def test_with_its_model_deleted_every_command_gives_the_same_way_out(finished, tmp_path):
    shutil.copytree(finished, "run")
    (tmp_path / "run/model.safetensors").unlink()
    advice = "is gone. Put it back, or .* --config .*run/config.yaml"
    with pytest.raises(UserError, match=advice):
        fit(tmp_path / "run", *QUICK)
    with pytest.raises(UserError, match=advice):
        netlib("predict", "run", "a.png")


def damaged_versions(values):
    yield from ("", "[]", "null", json.dumps(values)[:-9], json.dumps({"format_version": 2}))
    for key in (
        "settings",
        "given",
        "data",
        "weights",
        "test_interval",
        "seconds",
        "format_version",
    ):
        if key in values and not (key == "data" and "model" in values):
            yield json.dumps({k: v for k, v in values.items() if k != key})
            yield from (json.dumps(values | {key: other}) for other in (None, [{}]))
    if "settings" in values:
        for change in ({"epochs": "many"}, {"optimizer": 3}, {"fold": "x"}):
            yield json.dumps(values | {"settings": values["settings"] | change})
        yield json.dumps(values | {"stranger": 1})


@pytest.mark.parametrize("name", ["run.json", "result.json"])
def test_a_damaged_record_is_named(name, finished, tmp_path):
    path = shutil.copytree(finished, tmp_path / "run") / name
    for text in damaged_versions(json.loads(path.read_text())):
        path.write_text(text)
        with pytest.raises(UserError, match=f"{name} is damaged"):
            fit(path.parent, *QUICK)
        with pytest.raises(UserError, match=f"{name} is damaged"):
            netlib("compare", path.parent)


def test_a_damaged_history_is_named(finished, tmp_path):
    (shutil.copytree(finished, tmp_path / "run") / "metrics.jsonl").write_text('{"step": 1, "ep')
    with pytest.raises(UserError, match=r"metrics\.jsonl is damaged"):
        netlib("compare", "run")


def test_the_folds_test_every_image_once_and_never_train_on_it(tmp_path, capsys):
    photos, tested = class_folders(tmp_path / "photos", {"a": 12, "b": 9}), []
    for fold in "123":
        fit(tmp_path / fold, *QUICK, "--data", photos, "--fold", f"{fold}/3")
        scored = {row["path"] for row in rows_of(tmp_path / fold / "predictions.csv")}
        others = {r["path"] for r in rows_of(tmp_path / fold / "split.csv") if r["split"] != "test"}
        assert (len(scored), len(others), scored & others) == (7, 14, set())
        tested += scored
    assert sorted(tested) == sorted(map(str, photos.glob("*/*")))
    netlib("compare", *"123")
    assert "over 3 " in capsys.readouterr().out
    with pytest.raises(UserError, match="needs 50 images or groups; there are 21"):
        fit(tmp_path / "many", *QUICK, "--data", photos, "--fold", "1/50")


def test_a_finished_run_with_a_damaged_model_is_not_reported_as_whole(finished, tmp_path):
    os.truncate(shutil.copytree(finished, tmp_path / "run") / "model.safetensors", 5000)
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        fit(tmp_path / "run", *QUICK)
