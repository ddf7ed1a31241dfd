"""Runs and exports that earlier releases wrote. Add one for each new format; never edit one."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors import safe_open

from netlib import Predictor
from netlib.base.errors import UserError
from netlib.config.settings import FREE
from netlib.train import command
from tests.support import (
    ROOT,
    assert_same_weights,
    config_of,
    fit,
    history_of,
    index_at,
    netlib,
    result_of,
    rows_of,
    scene,
)

SHARED = "--data digits --model lenet-relu --image-size 12 --precision fp32 --no-report"
# The options that each was made with, and the step at which one of its two runs was stopped.
RELEASED = {
    "format-1": ("--optimizer sgd --epochs 4", 40),
    "format-1-adamw": (
        "--optimizer adamw --epochs 3 --ema 0.9 --backbone-lr-scale 0.5 "
        "--step-epochs 3 --hue 0.1 --label-column y",
        30,
    ),
    "format-2": ("--optimizer adamw --epochs 3 --ema 0.9 --layer-decay 0.9 --rotate 5", 30),
    "format-3": ("--optimizer sgd --epochs 3 --crop 0.8 --trivial-augment 0.3", 30),
    "format-4": ("--optimizer sgd --epochs 3", 30),
}
# By an ONNX file's format, the run that it was exported from.
EXPORTED = {1: "format-1", 2: "format-2", 3: "format-3", 4: "format-4", 5: "format-4"}
FIXTURES = ROOT / "tests/released"


@pytest.fixture(params=RELEASED)
def released(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / request.param)


def options_of(released):
    return f"{SHARED} {RELEASED[released.name][0]}".split()


def test_a_model_gives_the_predictions_that_it_gave(released):
    assert_gives_its_predictions(released / "finished/model.safetensors", released)


@pytest.mark.parametrize(("version", "run"), EXPORTED.items())
def test_an_exported_model_gives_its_run_s_predictions(version, run):
    assert_gives_its_predictions(FIXTURES / f"onnx/format-{version}.onnx", FIXTURES / run)


@given(st.floats(0, 1), st.sampled_from([1, 4000]), st.sampled_from([None, 600]))
def test_an_exported_model_with_changed_bytes_is_refused(tmp_path_factory, place, length, tail):
    content = bytearray((FIXTURES / f"onnx/format-{max(EXPORTED)}.onnx").read_bytes())
    start = len(content) - length - int(place * (tail or len(content) - length))
    content[start : start + length] = bytes(byte ^ 1 for byte in content[start : start + length])
    (changed := tmp_path_factory.mktemp("changed") / "model.onnx").write_bytes(content)
    with pytest.raises(UserError, match=r"damaged|newer netlib"):
        Predictor(changed)


def assert_gives_its_predictions(model, run):
    rows, digits = rows_of(run / "finished/predictions.csv"), index_at("digits").pictures
    predictor = Predictor(model)
    answers = predictor.predict(digits.picture(row["path"]) for row in rows)
    assert [answer.label for answer in answers] == [row["predicted"] for row in rows]
    expected = [float(row["confidence"]) for row in rows]
    assert [answer.confidence for answer in answers] == pytest.approx(expected, abs=1e-3)


def test_a_model_reads_a_large_jpeg_as_it_did_in_training(released):
    scene(0, (203, 131)).convert("L").save("large.jpg")
    (image := Image.open("large.jpg")).draft(None, (12, 12))
    image.load()
    ours, rough = Predictor(released / "finished").predict(["large.jpg", image])
    stated = safe_open(released / "finished/model.safetensors", "np").metadata()["preprocessing"]
    assert (ours.confidence != pytest.approx(rough.confidence)) == ("close" in stated)


def test_a_finished_run_is_reported_and_compared(released, capsys):
    accuracy = f"{result_of(released / 'finished')['test_accuracy']:.2%}"
    assert command([*options_of(released), "--out", str(released / "finished")]) == 0
    assert f"Test accuracy {accuracy}" in capsys.readouterr().out
    assert netlib("compare", released / "finished") == 0
    assert accuracy in capsys.readouterr().out


def test_a_stopped_run_goes_on_to_the_same_weights(released, capsys):
    fit(released / "stopped", *options_of(released))
    assert f"Resuming from step {RELEASED[released.name][1]}." in capsys.readouterr().out
    assert_same_weights(released / "stopped", released / "finished", tolerance=1e-3)


def test_a_config_repeats_its_run_whatever_the_recipes_have_become(released, tmp_path, monkeypatch):
    changed = {"hflip": 0.5, "lr": 1.0, "image_size": 20, "batch_size": 7, "epochs": 1}
    monkeypatch.setattr("netlib.config.recipes._tuned", lambda *_: changed)
    fit(tmp_path / "repeat", "--config", released / "finished/config.yaml")
    stored, repeated = config_of(released / "finished"), config_of(tmp_path / "repeat")
    fixed = stored.keys() - FREE - {"format_version"}
    assert {name: repeated[name] for name in fixed} == {name: stored[name] for name in fixed}
    ours, theirs = tmp_path / "repeat", released / "finished"
    losses = [[p["train/loss"] for p in history_of(f) if "train/loss" in p] for f in (ours, theirs)]
    assert losses[0][:3] == pytest.approx(losses[1][:3], rel=1e-4)
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)
    # Another kind of processor rounds otherwise, which can tip a ReLU. Adam makes much of that.
    processors = {result_of(folder)["device"].partition(")")[0] for folder in (ours, theirs)}
    if len(processors) == 1 or stored["optimizer"] == "sgd":
        assert_same_weights(ours, theirs, tolerance=1e-3)
