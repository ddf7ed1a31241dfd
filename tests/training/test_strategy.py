"""The automatic strategy, and fine-tuning from a probe. No test depends on a tuned constant."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from benchmarks.faults import some_digits
from netlib.base.errors import UserError
from netlib.config import recipes, transfer
from netlib.inference.scorer import Scorer
from netlib.inference.trained import open_model
from netlib.train import command
from netlib.training import strategy
from tests.support import (
    PYTHON,
    TWO_RANKS,
    assert_same_run,
    class_folders,
    config_of,
    fit,
    free_port,
    history_of,
    netlib,
    result_of,
    run,
    stop_after,
    weights_of,
)

SMALL = "timm/test_convnext.r160_in1k"  # the default's shape at a hundredth of its weights
SHORT = "--image-size 32 --epochs 2 --batch-size 24 --precision fp32 --no-report".split()
WAYS = {
    "every layer": [*SHORT, "--frozen-stages", 0, "--shift", 0.1, "--head-start", 0.5],
    "cached stages": [*SHORT, "--frozen-stages", 2, "--no-augment", "--head-start", 0.5],
}


def put_weights(name):
    """Random ones, where a user without a network would put the real ones."""
    path = Path(os.environ["NETLIB_DATA_DIR"], "weights", f"{name}.safetensors")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        save_file(timm.create_model(name.removeprefix("timm/")).state_dict(), path)
    return path


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(recipes, "BACKBONE", SMALL)
    return put_weights(SMALL)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return ["--data", some_digits(tmp_path_factory.mktemp("digits")), "--val-fraction", 0.3]


def test_twenty_images_need_only_the_data_and_more_effort_does_more(small, tmp_path, capsys):
    photos = class_folders(tmp_path / "photos", {"a": 10, "b": 10})
    work = []
    for effort in transfer.EFFORTS:
        result = fit(tmp_path / effort, "--data", photos, "--effort", effort, "--no-report")
        output = capsys.readouterr().out
        assert "Found   {found}\nChosen  {chosen}\n".format(**result["strategy"]) in output
        assert result["test_accuracy"] == 1
        work.append(result["epochs"] * config_of(tmp_path / effort)["image_size"] ** 2)
    assert work == sorted(set(work))


@pytest.mark.parametrize("depth", [transfer.FAR, transfer.UNSURE, transfer.NEAR], ids=range(3))
def test_each_depth_trains_what_it_says_and_its_config_repeats_it(
    depth, small, digits, tmp_path, monkeypatch
):
    monkeypatch.setattr(strategy, "depth_for", lambda evidence: depth)
    monkeypatch.setattr("netlib.training.progress.Progress.record_start", lambda *_: None)
    result = fit(tmp_path / "run", *digits, *SHORT)
    assert depth.verdict in result["strategy"]["found"]
    before, after = load_file(small), weights_of(tmp_path / "run")
    names = [f"stages.{stage}.blocks.0.mlp.fc1.weight" for stage in range(4)]
    kept = [before[name].equal(after[f"backbone.{name}"]) for name in names]
    frozen = config_of(tmp_path / "run")["frozen_stages"]
    assert kept == [stage < frozen for stage in range(4)]

    monkeypatch.setattr(strategy, "depth_for", transfer.depth_for)
    fit(tmp_path / "repeat", "--config", "run/config.yaml")
    assert_same_run(tmp_path / "run", tmp_path / "repeat")


def test_evidence_that_cannot_tell_the_layers_apart_never_gives_the_shallowest_tuning():
    def frozen(*evidence):
        return transfer.depth_for(transfer.Evidence(*evidence)).frozen_stages

    assert frozen(1.0, 0.8, -10) > frozen(1.0, 1.0, 0) > frozen(0.5, 0.9, 10)


def stop_in(phase, skip, out, *options):
    """A real signal as a pass through the network begins, after `skip` passes of that name."""
    rounds, seen = Scorer.rounds, []

    def signalled(scorer, feed, rows, task="", **more):
        seen.append(task)
        if seen.count(phase) > skip:
            os.kill(os.getpid(), signal.SIGTERM)
        return rounds(scorer, feed, rows, task, **more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Scorer, "rounds", signalled)
        assert command([*map(str, options), "--out", str(out)]) == 128 + signal.SIGTERM


@pytest.mark.parametrize("way", WAYS)
def test_a_stop_in_every_phase_changes_no_bit(way, small, digits, tmp_path, monkeypatch):
    monkeypatch.setattr("netlib.training.probe.SAMPLE", 50)  # so that other images remain
    options, broken = [*digits, *WAYS[way], "--views", 2], tmp_path / "broken"
    fit(tmp_path / "whole", *options)
    stop_in("Probing", 0, broken, *options)
    assert not (broken / "run.json").exists()
    stop_after(1, broken, *options)
    (checkpoint,) = broken.glob("checkpoints/*")
    checkpoint.unlink()  # as after a kill: the choices are stored, and the probe's head is not
    stop_in("Probing", 0, broken, *options)
    stop_after(2, broken, *options)
    for phase in ("", "Trying views", "Testing"):
        stop_in(phase, 0, broken, *options)
    assert fit(broken, *options)["strategy"] == result_of(tmp_path / "whole")["strategy"]
    assert_same_run(tmp_path / "whole", broken)


def test_frozen_stages_computed_once_train_as_when_computed_in_every_step(
    small, digits, tmp_path, monkeypatch
):
    monkeypatch.setattr("netlib.training.probe.SAMPLE", 50)
    fit(tmp_path / "once", *digits, *WAYS["cached stages"])
    monkeypatch.setattr("netlib.training.probe.MOST_KEPT_PIXELS", 0)
    fit(tmp_path / "always", *digits, *WAYS["cached stages"])
    for one, other in zip(*(history_of(tmp_path / n) for n in ("once", "always")), strict=True):
        assert one == pytest.approx(other, abs=1e-3)


def test_the_default_backbone_runs_offline_and_alike_on_two_ranks(tmp_path):
    put_weights(transfer.BACKBONE)
    photos = class_folders(tmp_path / "photos", {"a": 10, "b": 10})
    options = ["--data", photos, "--image-size", 32, "--epochs", 1, "--precision", "fp32"]
    one = fit(tmp_path / "one", *options)
    assert one["strategy"]["chosen"] in (tmp_path / "one/report.html").read_text().replace(
        "&#39;", "'"
    )
    run(*TWO_RANKS, *options, "--no-report", "--out", "two", HF_HUB_OFFLINE=1)
    two = result_of(tmp_path / "two")
    assert (two["model"], two["world_size"]) == (transfer.BACKBONE, 2)
    assert two["strategy"] == one["strategy"]
    for ours, theirs in zip(*(history_of(tmp_path / n) for n in ("one", "two")), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-2)


@pytest.mark.parametrize("option", ["--dry-run", "--profile"])
def test_debugging_needs_only_the_data(option, small, digits):
    assert command([*map(str, digits), option, "--image-size", "32"]) == 0
    assert not list(Path().rglob("model.safetensors"))


def test_without_weights_or_network_the_message_says_what_to_put_where(tmp_path):
    photos = class_folders(tmp_path / "photos", {"a": 3, "b": 3})
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_CACHE": tmp_path / "hub"}
    output = run(*PYTHON, "--data", photos, "--data-dir", "data", status=1, **hub)
    (line,) = output.splitlines()
    assert f"https://huggingface.co/{transfer.BACKBONE}/resolve/main/model.safetensors" in line
    assert line.endswith(f"save it as {tmp_path}/data/weights/{transfer.BACKBONE}.safetensors")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("keep", ["best", "latest"])
def test_fine_tuning_that_goes_wrong_ends_with_the_probe(keep, resnet18_weights, digits, tmp_path):
    options = [*digits, "--model", "resnet18", "--weights", resnet18_weights, *SHORT, "--epochs", 1]
    ruinous = ["--lr", 10, "--backbone-lr-scale", 1, "--keep", keep]
    result = fit(tmp_path / "run", *options, *ruinous)
    probe, *tuned = (p["val/accuracy"] for p in history_of(tmp_path / "run") if "val/loss" in p)
    assert max(tuned) < probe == result["val_accuracy"] and result["best_epoch"] == 0
    table = (tmp_path / "run/split.csv").read_text()
    Path("val.csv").write_text(re.sub(r".*,test\s+", "", table))
    netlib("evaluate", "run", "--data", "val.csv", "--json", "scores.json")
    assert json.loads(Path("scores.json").read_text())["accuracy"] == probe


def test_a_timm_model_gets_its_own_preprocessing_unless_told_otherwise(tmp_path):
    name = "timm/test_vit.r160_in1k"
    put_weights(name)
    photos = class_folders(tmp_path / "photos", {"a": 4, "b": 4})
    options = ["--data", photos, "--model", name, "--pretrained", "--epochs", 1, "--no-report"]

    def preprocessing(folder, *more):
        fit(tmp_path / folder, *options, *more)
        spec = open_model(folder).spec
        return spec.image_size, spec.interpolation, spec.mean

    assert preprocessing("own") == (160, "bicubic", (0.5, 0.5, 0.5))
    told = "--image-size 32 --interpolation bilinear --normalize imagenet".split()
    assert preprocessing("told", *told) == (32, "bilinear", (0.485, 0.456, 0.406))
    with pytest.raises(UserError, match="--frozen-stages needs a ConvNeXt"):
        preprocessing("frozen", "--frozen-stages", 1)
