"""--lr auto."""

import base64
import re

import pytest

from netlib.base.errors import UserError
from netlib.training import strategy
from tests.support import assert_same_weights, class_folders, config_of, fit, stop_after

DIGITS = "--data digits --model lenet-relu --image-size 12 --optimizer sgd --epochs 3".split()


def test_the_rate_is_found_plotted_and_trains_as_if_it_had_been_typed(tmp_path):
    result = fit(tmp_path / "auto", *DIGITS, "--lr", "auto")
    test = result["strategy"]["range_test"]
    assert config_of(tmp_path / "auto")["lr"] == test["chosen"]
    assert test["rates"][0] < test["chosen"] < test["rates"][-1]
    assert result["val_accuracy"] > 0.7
    page = (tmp_path / "auto/report.html").read_text()
    (plot,) = re.findall(r'base64,([^"]+)" alt="[^"]*range test', page)
    assert f"chosen: {test['chosen']:g}" in base64.b64decode(plot).decode()
    fit(tmp_path / "typed", *DIGITS, "--lr", test["chosen"], "--no-report")
    assert_same_weights(tmp_path / "auto", tmp_path / "typed")


def test_a_resume_keeps_the_rate_and_must_ask_for_it_in_the_same_way(tmp_path, monkeypatch):
    options = [*DIGITS, "--no-report"]
    monkeypatch.setattr("netlib.training.range_test.STEPS", 10)
    fit(tmp_path / "whole", *options, "--lr", "auto")
    stop_after(3, tmp_path / "testing", *options, "--lr", "auto")
    stop_after(20, tmp_path / "training", *options, "--lr", "auto")
    stop_after(20, tmp_path / "plain", *options)
    fit(tmp_path / "testing", *options, "--lr", "auto")
    monkeypatch.delattr(strategy, "range_test")
    with pytest.raises(UserError, match="other settings: --lr was 'auto'"):
        fit(tmp_path / "training", *options)
    with pytest.raises(UserError, match=r"other settings: --lr was [\d.]+, now 'auto'"):
        fit(tmp_path / "plain", *options, "--lr", "auto")
    fit(tmp_path / "training", *options, "--lr", "auto")
    for other in ("testing", "training"):
        assert_same_weights(tmp_path / "whole", tmp_path / other)


def test_fine_tuning_reports_the_backbone_s_rate_that_it_uses(
    resnet18_weights, monkeypatch, tmp_path
):
    monkeypatch.setattr("netlib.training.range_test.STEPS", 8)
    photos = class_folders(tmp_path / "photos", {"a": 6, "b": 6})
    options = ["--model", "resnet18", "--weights", resnet18_weights, "--image-size", 16]
    result = fit(
        tmp_path / "run", "--data", photos, *options, "--lr", "auto", "--epochs", 1, "--no-report"
    )
    config = config_of(tmp_path / "run")
    assert f" at {config['lr'] * config['backbone_lr_scale']:.2g} " in result["strategy"]["chosen"]
