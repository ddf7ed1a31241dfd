"""Small and skewed data, divergence and lack of memory."""

import pytest
import torch

import netlib
from netlib.base.errors import UserError
from netlib.tasks.single_label import SingleLabel
from netlib.training.learner import Objective
from tests.support import (
    QUICK,
    class_folders,
    fit,
    history_of,
    weights_of,
)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"a": 5, "b": 5}, []),
        ({"a": 10, "b": 10, "pair": 2}, ["--balance", "sample"]),
        ({"a": 7, "b": 6}, ["--batch-size", 2]),  # nine images: a last batch of one
        ({"a": 7, "b": 6}, ["--batch-size", 4, "--accumulate", 8]),
    ],
)
def test_tiny_data_trains_under_batch_norm(sizes, options, tmp_path):
    result = fit(
        tmp_path / "run", *QUICK, "--data", class_folders(tmp_path / "photos", sizes), *options
    )
    assert result["classes"] == list(sizes) and "test_top5_accuracy" not in result
    assert sum(result["counts"].values()) == sum(sizes.values())


def test_a_batch_of_one_under_batch_norm_names_the_cause(tmp_path):
    with pytest.raises(UserError, match="batch norm"):
        fit(tmp_path, *QUICK, "--batch-size", 1)


def test_on_skewed_data_balanced_accuracy_is_shown_and_picks_the_weights(
    tmp_path, capsys, monkeypatch
):
    scores = iter([(0.9, 0.5), (0.8, 0.7), (0.95, 0.6)])
    real = SingleLabel.scores
    monkeypatch.setattr(
        SingleLabel,
        "scores",
        lambda *a: (
            real(*a)
            | dict(zip(("accuracy", "balanced_accuracy"), next(scores, (0, 0)), strict=True))
        ),
    )
    photos = class_folders(tmp_path / "photos", {"common": 40, "rare": 5})
    (photos / "rare/broken.jpg").write_text("text")
    result = fit(tmp_path / "run", *QUICK, "--data", photos, "--epochs", 3)
    assert result["best_epoch"] == 2
    assert result["skipped_files"] == [f"{photos}/rare/broken.jpg"]
    assert ", balanced " in capsys.readouterr().out.splitlines()[-2]
    assert sum("test/accuracy" in point for point in history_of(tmp_path / "run")) == 1


def test_running_out_of_memory_names_what_to_try(tmp_path, monkeypatch):
    monkeypatch.setattr(Objective, "forward", lambda *_: torch.empty(2**55))
    with pytest.raises(UserError, match=r"--accumulate 2, .* --batch-size 32"):
        fit(tmp_path, *QUICK, "--batch-size", 64)


def test_loss_weights_make_the_rare_class_count_as_much_as_the_common_one(tmp_path):
    class Blind(torch.nn.Linear):
        """It can learn only how much each class counts."""

        def forward(self, images):
            return self.bias.expand(len(images), -1)

    photos, shares = class_folders(tmp_path / "photos", {"common": 180, "rare": 20}), {}
    options = {"epochs": 1, "batch_size": 2, "lr": 0.06, "label_smoothing": 0, "report": False}
    for balance in ("none", "weight"):
        result = netlib.fit(photos, lambda **_: Blind(1, 2), balance=balance, **options)
        shares[balance] = weights_of(result.folder)["backbone.bias"].softmax(0)[1].item()
    assert shares == pytest.approx({"none": 0.1, "weight": 0.5}, abs=0.1)


@pytest.mark.parametrize(
    ("sizes", "skewed"), [({"a": 20, "b": 12}, True), ({"a": 12, "b": 12}, False)]
)
def test_skew_is_judged_once_on_the_images_that_are_trained_on(sizes, skewed, tmp_path):
    photos = class_folders(tmp_path / "photos", sizes)
    for number in range(4 if skewed else 0):
        (photos / f"b/{number}.png").write_text("broken")
    result = fit(tmp_path / "run", *QUICK, "--data", photos)
    assert result["skewed"] == skewed
    assert ("balance: weight" in (tmp_path / "run/config.yaml").read_text()) == skewed


def test_a_run_that_diverges_late_keeps_its_best_weights_and_says_so(tmp_path, capsys):
    options = "--model lenet-bn --data digits --optimizer sgd --epochs 60 --lr 300 --warmup 0.99"
    result = fit(tmp_path, *options.split())
    assert 1 <= result["best_epoch"] <= result["epochs"] < 60 and result["diverged_at_step"]
    best = max(point.get("val/accuracy", 0) for point in history_of(tmp_path))
    assert result["val_accuracy"] == best == pytest.approx(result["test_accuracy"], abs=0.15)
    assert all(tensor.isfinite().all() for tensor in weights_of(tmp_path).values())
    said = f"diverged at step {result['diverged_at_step']}"
    assert said in capsys.readouterr().out and said in (tmp_path / "report.html").read_text()


def test_a_loss_that_stays_non_finite_stops_with_advice(tmp_path):
    with pytest.raises(UserError, match=r"not finite .* try --lr"):
        fit(tmp_path, *QUICK, "--model", "lenet-relu", "--optimizer", "sgd", "--lr", 1e20)
    assert not (tmp_path / "result.json").exists()
