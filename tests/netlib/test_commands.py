"""The report and the `netlib` command, on a run whose names try to be more than text."""

import base64
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from data.errors import UserError
from netlib import Predictor
from netlib import run as running
from netlib.models.registry import build
from netlib.models.saved import load_model, save_model
from netlib.models.spec import Spec
from tests.support import (
    BIN,
    QUICK,
    class_folders,
    dataset_at,
    fit,
    netlib,
    noise,
    result_of,
    rows_of,
    run,
    write_images,
)

NAMES = ["$a$", "<b>x", "=1+1", "猫"]  # the first and the last look alike, so there are mistakes


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    for tint, name in enumerate(NAMES):
        write_images(root / "photos", [f"{name}/<i>{number}\x1b.png" for number in range(20)], tint)
    options = [
        "--data",
        root / "photos",
        "--model",
        "fastnet",
        "--epochs",
        8,
        "--test-fraction",
        0.3,
    ]
    fit(root / "$run$ <猫>", *options)
    return root / "$run$ <猫>"


def assert_reproduces_predictions(folder, model):
    expected = rows_of(folder / "predictions.csv")
    assert netlib("predict", model, *(row["path"] for row in expected), "--csv", "out.csv") == 0
    for ours, theirs in zip(rows_of("out.csv"), expected, strict=True):
        assert list(ours) == ["path", "label", "confidence"]
        assert (ours["path"], ours["label"]) == (theirs["path"], theirs["predicted"])
        assert float(ours["confidence"]) == pytest.approx(float(theirs["confidence"]), abs=1e-4)


def test_a_lone_model_file_reproduces_the_predictions(trained):
    assert_reproduces_predictions(
        trained, shutil.copy(trained / "model.safetensors", "lone.safetensors")
    )
    assert {row["label"] for row in rows_of(trained / "split.csv")} == {
        "$a$",
        "<b>x",
        "'=1+1",
        "猫",
    }


def assert_onnx_agrees(path):
    netlib("export", path, "--onnx", "model.onnx")
    session, model = onnxruntime.InferenceSession("model.onnx"), load_model(path)
    spec = model.spec
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(spec.classes)
    for count in (1, 3):
        images = torch.rand(count, spec.channels, spec.image_size, spec.image_size)
        expected = (model(images) / spec.temperature).detach()
        np.testing.assert_allclose(
            session.run(None, {"images": images.numpy()})[0], expected, atol=1e-4
        )


@pytest.mark.parametrize(
    "name", ["lenet-bn", "cnn4", "fastnet", "alexnet", "vgg16-bn", "timm/test_efficientnet"]
)
def test_onnx_agrees_for_every_family(name, tmp_path):
    model = build(Spec(name, tuple(NAMES), 64, 1, mean=(0.3,), std=(0.2,), temperature=0.5))
    model(torch.rand(4, 1, 64, 64))
    save_model(model, tmp_path / "model.safetensors")
    assert_onnx_agrees(tmp_path / "model.safetensors")


def test_the_frozen_feature_path_predicts_and_exports_as_a_whole_network(
    tmp_path, resnet18_weights
):
    photos = class_folders(tmp_path / "photos", {"a": 15, "b": 15})
    options = ["--model", "resnet18", "--weights", resnet18_weights, "--freeze", "--image-size", 32]
    fit(tmp_path / "run", "--data", photos, *options, "--epochs", 3)
    assert "<h2>Grad-CAM" in (tmp_path / "run/report.html").read_text()
    assert_reproduces_predictions(tmp_path / "run", "run")
    assert_onnx_agrees(tmp_path / "run/model.safetensors")


def test_the_installed_command_lists_an_unreadable_file_and_goes_on(trained, tmp_path):
    write_images(tmp_path, ["new/deep/\x1b[2J.png"], tint=2)
    (tmp_path / "new/broken.jpg").touch()
    output = run(BIN / "netlib", "predict", trained, "new", "--top-k", 2)
    assert "Skipped new/broken.jpg: empty file" in output
    assert output.splitlines()[-2].split() == [
        "path",
        "label",
        "confidence",
        "label_2",
        "confidence_2",
    ]
    assert output.splitlines()[-1].split()[:2] == ["new/deep/\\x1b[2J.png", "=1+1"]


def test_a_path_that_does_not_exist_fails_after_the_rest_is_written(trained, tmp_path):
    write_images(tmp_path, ["a.png"])
    with pytest.raises(UserError, match=r"No such file or folder: absent\.png"):
        netlib("predict", trained, "absent.png", "a.png", "--csv", "out.csv")
    assert [row["path"] for row in rows_of("out.csv")] == ["a.png"]


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        ("predict run a.png --csv", "csv"),
        ("evaluate run --data run/split.csv --json", "json"),
        ("compare run --plot", "png"),
        ("compare run --plot", "pdf"),
        ("compare run --plot", "svg"),
    ],
)
def test_an_output_replaces_only_its_own_kind(command, suffix, trained, tmp_path):
    shutil.copytree(trained, "run")
    write_images(tmp_path, ["a.png"])
    (tmp_path / "labels.csv").write_text("path,label\na.png,cat\n")
    for name in ("a.png", "labels.csv", *(f"run/{name}" for name in os.listdir("run"))):
        if before := (tmp_path / name).read_bytes():
            with pytest.raises(UserError, match="choose another name"):
                netlib(*command.split(), name)
            assert (tmp_path / name).read_bytes() == before
    assert [netlib(*command.split(), f"out.{suffix}") for _ in range(2)] == [0, 0]


def test_predicting_from_python(trained):
    noise(0, tint=1).save("green.png")
    (prediction,) = Predictor(trained).predict("green.png", top_k=9)
    assert (prediction.label, len(prediction.top)) == ("<b>x", 4)
    assert sum(chance for _, chance in prediction.top) == pytest.approx(1)


def test_predict_leaves_no_empty_table(trained, tmp_path):
    with pytest.raises(UserError, match="None of the files"):
        netlib("predict", trained, "absent.jpg", "--csv", "out.csv")
    assert not list(tmp_path.iterdir())


def test_evaluate_matches_classes_by_name(trained, tmp_path):
    write_images(
        tmp_path / "new", ["<b>x/1.png", "<b>x/2.png", "=1+1/wrong.png", "stranger/1.png"], tint=1
    )
    write_images(tmp_path / "new", ["=1+1/1.png"], tint=2)
    netlib("evaluate", trained, "--data", "new", "--json", "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["accuracy"], scores["count"], len(scores["skipped_files"])) == (0.75, 4, 1)
    assert scores["confusion"][1:3] == [[0, 2, 0, 0], [0, 1, 1, 0]]


def test_evaluate_on_a_run_s_own_split_file_gives_its_test_score(trained, tmp_path):
    netlib("evaluate", trained, "--data", trained / "split.csv", "--json", "scores.json")
    assert (
        json.loads((tmp_path / "scores.json").read_text())["confusion"]
        == result_of(trained)["confusion"]
    )


def test_compare_gives_spread_over_seeds_and_says_when_test_sets_differ(trained, tmp_path, capsys):
    scores = [
        fit(tmp_path / str(seed), *QUICK, "--epochs", 1, "--seed", seed)["test_accuracy"]
        for seed in (0, 1)
    ]
    fit(tmp_path / "other", *QUICK, "--epochs", 1, "--model", "lenet")
    capsys.readouterr()
    netlib("compare", "0", "other")
    assert not re.search("differ|mean", capsys.readouterr().out)
    netlib("compare", "0", "1", trained)
    output = capsys.readouterr().out
    assert "test sets differ" in output
    assert f"mean {np.mean(scores):.2%}, standard deviation {np.std(scores, ddof=1):.2%}" in output
    assert str(trained) in ElementTree.parse("compare.svg").getroot().itertext()


def test_compare_leaves_out_unfinished_runs(trained, tmp_path, capsys):
    (tmp_path / "stopped").mkdir()
    assert netlib("compare", "stopped", trained) == 0
    assert "Left out, as not finished: stopped." in capsys.readouterr().out
    for runs in (["stopped"], ["misspelt", trained]):
        with pytest.raises(UserError, match=f"{runs[0]} is not a finished run"):
            netlib("compare", *runs)


def test_names_stay_text_in_the_report(trained):
    page = (trained / "report.html").read_text()
    assert "<b>x" not in page and "<i>" not in page
    assert all(name in page for name in ("&lt;b&gt;x", "=1+1", "$a$", "猫", "&lt;i&gt;"))
    curves = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]+)", page)[1])
    assert {"Loss", "Accuracy", "Learning rate"} <= set(ElementTree.fromstring(curves).itertext())


def test_in_a_browser_every_picture_loads_with_no_request(trained, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    page = (trained / "report.html").read_text()
    probe = """<script>onload = () => document.title = JSON.stringify([
        document.images.length,
        [...document.images].filter(image => image.naturalWidth > 0).length,
        performance.getEntriesByType("resource").length])</script>"""
    # Without the page's own policy, which would block the probe and hide any request.
    unguarded = re.sub('<meta http-equiv="Content-Security-Policy"[^>]*>', probe, page)
    (tmp_path / "probe.html").write_text(unguarded)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        "probe.html",
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    pictures, loaded, requests = json.loads(re.search("<title>(.*)</title>", dom)[1])
    assert pictures == loaded > 12 and requests == 0
    assert {address[:5] for address in re.findall('(?:src|href)="([^"]*)', page)} == {"data:"}


def test_a_failure_while_drawing_costs_neither_model_nor_result(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "write_report", lambda *_: 1 / 0)
    assert fit(tmp_path, *QUICK, "--report")["test_count"] == 180
    assert "could not be drawn" in capsys.readouterr().out
    assert len(Predictor(tmp_path).classes) == 10


def test_a_dark_deep_image_stays_dark_in_training_evaluation_and_prediction(tmp_path):
    """Judged alone, each dark image would pass for an 8-bit one as bright as the others."""
    random = np.random.default_rng(0)
    for label, level in (("dark", 200), ("bright", 3200)):
        (tmp_path / "scans" / label).mkdir(parents=True)
        for number in range(20):
            values = (level * random.uniform(0.9, 1.1, (16, 16))).astype(np.uint16)
            Image.fromarray(values).save(tmp_path / f"scans/{label}/{number}.png")
    dataset = dataset_at(tmp_path / "scans")
    means = [dataset.images.pixels[dataset.labels == label].mean() for label in (0, 1)]
    assert means == pytest.approx([3200 / 4095 * 255, 200 / 4095 * 255], abs=1)

    fit(tmp_path / "run", "--data", "scans", "--model", "lenet-relu", "--epochs", 30, "--no-report")
    assert {p.label for p in Predictor("run").predict("scans/dark")} == {"dark"}
    shutil.rmtree("scans/bright")
    netlib("evaluate", "run", "--data", "scans", "--json", "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text())["accuracy"] == 1
