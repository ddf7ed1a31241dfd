import json

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics

import netlib as library
from netlib.base.errors import UserError
from netlib.tasks.multi_label import MultiLabel
from tests.support import (
    TWO_RANKS,
    assert_same_weights,
    dataset_at,
    fit,
    netlib,
    result_of,
    rows_of,
    run,
    stop_after,
)

COLOURS = ["<b>blue", "green", "red"]


def drawn(seed, count=40, classes=4):
    random = np.random.default_rng(seed)
    targets = (random.random((count, classes)) < 0.3).astype(np.uint8)
    targets[:classes] |= np.eye(classes, dtype=np.uint8)
    logits = (2 * targets + random.normal(-1, 1, targets.shape)).round(1)  # with ties
    return torch.from_numpy(logits).float(), targets


@given(st.integers(0, 1000))
def test_scores_equal_scikit_learn_s(seed):
    logits, targets = drawn(seed)
    scores = MultiLabel("abcd").scores(logits, targets)
    assert scores["map"] == pytest.approx(metrics.average_precision_score(targets, logits))
    assert scores["f1"] == pytest.approx(metrics.f1_score(targets, logits > 0, average="macro"))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(targets, logits > 0))


def test_the_interval_holds_the_true_map_about_as_often_as_it_says():
    task = MultiLabel("abcd")
    truth = task.scores(*drawn(0, 50_000))["map"]
    intervals = (
        task.class_scores(*drawn(seed, 150), np.arange(150))["map_interval"]
        for seed in range(1, 101)
    )
    assert 88 <= sum(low <= truth <= high for low, high in intervals) < 100


def test_a_perfect_score_has_an_interval_and_an_absent_class_has_no_part_in_the_mean():
    targets = np.array([[1, 0, 0], [0, 1, 0]] * 5, np.uint8)
    logits, task = torch.from_numpy(targets * 2.0 - 1), MultiLabel("abc")
    assert task.scores(logits, targets)["map"] == 1
    scores = task.class_scores(logits, targets, np.arange(len(targets)))
    assert scores["map_interval"][0] < 0.75
    json.dumps(scores, allow_nan=False)


def test_thresholds_follow_validation_where_it_has_enough_images():
    targets = np.zeros((40, 2), np.uint8)
    targets[:10, 0] = targets[:2, 1] = 1
    logits, task = torch.from_numpy(targets * 2.0 - 4), MultiLabel("ab")
    task.pick_thresholds(lambda: logits, targets)
    assert 0.018 < task.thresholds[0] < 0.119 and task.thresholds[1] == 0.5
    assert task.answers(logits)[0] == ["a"] * 10 + [""] * 30


def test_the_loss_is_binary_cross_entropy_on_mixed_labels():
    logits, targets = torch.randn(5, 3), torch.randint(2, (5, 2, 3), dtype=torch.uint8)
    mixed = 0.7 * targets[:, 0] + 0.3 * targets[:, 1]
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, mixed, reduction="sum")
    shares = torch.tensor([[0.7, 0.3]] * 5)
    torch.testing.assert_close(
        MultiLabel("abc").loss(logits, targets, shares, torch.ones(3), 0)[0], expected
    )


@pytest.fixture(scope="module")
def posters(tmp_path_factory):
    """Each bright channel is a label. An eighth of the images have none."""
    root, lines = tmp_path_factory.mktemp("posters"), ["file," + ",".join(COLOURS)]
    for n in range(160):
        bits = [n >> shift & 1 for shift in range(3)]
        pixels = np.random.default_rng(n).integers(0, 100, (16, 16, 3)) + 150 * np.array(bits[::-1])
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"{n}.png")
        lines.append(f"{n}.png," + ",".join(map(str, bits)))
    (root / "labels.csv").write_text("\n".join(lines))
    return root


def options_for(posters):
    return [
        "--data",
        posters,
        "--model",
        "fastnet",
        "--image-size",
        16,
        "--epochs",
        8,
        "--batch-size",
        16,
        "--jitter",
        0,
    ]


def test_a_rare_class_reaches_every_split(posters, tmp_path):
    rows = (
        f"{posters}/{n}.png,{['common', *['rare'] * (n % 40 == 0)]}".replace(", ", " ")
        for n in range(160)
    )
    (tmp_path / "t.csv").write_text("\n".join(["path,tags", *rows]))
    dataset = dataset_at(tmp_path / "t.csv")
    assert [int(dataset.labels[rows, 1].sum()) for rows in dataset.rows.values()] == [2, 1, 1]


def test_every_command_serves_it(posters, tmp_path, capsys):
    result = fit(tmp_path / "run", *options_for(posters))
    assert (result["task"], result["test_map"], result["test_f1"]) == ("multi-label", 1, 1)
    output = capsys.readouterr().out
    assert "Classes <b>blue (80), green (80), red (80); multi-label" in output
    assert "Test mAP      100.00%" in output and "could not be drawn" not in output
    page = (tmp_path / "run/report.html").read_text()
    assert "test mAP" in page and "<b>blue" not in page
    assert all(
        row["label"] == row["predicted"] for row in rows_of(tmp_path / "run/predictions.csv")
    )

    files = [posters / f"{n}.png" for n in (0, 2, 5)]
    answers = library.Predictor(tmp_path / "run").predict(files)
    assert [answer.labels for answer in answers] == [(), ("green",), ("<b>blue", "red")]
    assert netlib("predict", "run", *files, "--top-k", 2, "--csv", "out.csv") == 0
    rows = rows_of(tmp_path / "out.csv")
    assert [row["label"] for row in rows] == ["", "green", "<b>blue;red"] and rows[1][
        "label_1"
    ] == "green"

    assert netlib("evaluate", "run", "--data", posters, "--json", "scores.json") == 0
    assert json.loads((tmp_path / "scores.json").read_text())["map"] == 1
    assert netlib("compare", "run") == 0

    assert netlib("export", "run", "--onnx", "model.onnx") == 0
    session = onnxruntime.InferenceSession("model.onnx")
    thresholds = json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    images = np.asarray(Image.open(files[2]), np.float32).transpose(2, 0, 1)[None] / 255
    chances = 1 / (1 + np.exp(-session.run(None, {"images": images})[0][0]))
    assert (chances > thresholds).tolist() == [True, False, True]


def test_it_resumes_exactly_and_two_ranks_agree_with_one(posters, tmp_path):
    options = [*options_for(posters), "--model", "lenet-relu", "--epochs", 2, "--mixup", 0.2]
    options += ["--optimizer", "sgd", "--precision", "fp32", "--balance", "weight", "--no-report"]
    whole = fit(tmp_path / "whole", *options)
    stop_after(11, tmp_path / "resumed", *options)
    assert fit(tmp_path / "resumed", *options)["per_class"] == whole["per_class"]
    assert_same_weights(tmp_path / "whole", tmp_path / "resumed")
    run(*TWO_RANKS, *options, "--out", "two")
    assert result_of(tmp_path / "two")["world_size"] == 2
    assert_same_weights(tmp_path / "whole", tmp_path / "two", tolerance=1e-4)


def test_a_probe_starts_it_and_arrays_feed_it(resnet18_weights):
    targets = np.random.default_rng(0).integers(0, 2, (200, 3))
    images = (
        np.random.default_rng(1).uniform(0, 0.3, (200, 16, 16, 3)) + 0.6 * targets[:, None, None]
    )
    options = {"weights": resnet18_weights, "image_size": 16, "epochs": 1, "lr": 0, "report": False}
    result = library.fit((images, targets), "resnet18", **options)
    assert result.test_map > 0.95 and result.data == "in-memory" and "test_map" in repr(result)


def test_a_single_label_model_refuses_multi_label_data(trained, posters):
    with pytest.raises(UserError, match="The data is multi-label"):
        netlib("evaluate", trained, "--data", posters)


def test_copies_of_the_images_do_not_narrow_the_intervals():
    task, (logits, targets), once = MultiLabel("abcd"), drawn(1, 60), np.arange(60)
    copied = logits.repeat(5, 1), np.tile(targets, (5, 1)), np.tile(once, 5)
    for score, key in ((task.scores, "interval"), (task.class_scores, "map_interval")):
        assert score(*copied)[key] == pytest.approx(score(logits, targets, once)[key], abs=1e-5)
