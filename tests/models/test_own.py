"""The user's own network."""

import sys

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import netlib
from netlib.inference.trained import open_model
from tests import support
from tests.support import BIN, assert_same_weights, class_folders, fit, rows_of, run, stop_after

MODULE = """
from pathlib import Path
from torch import nn

Path("imported").touch()

class Net(nn.Module):
    def __init__(self, num_classes, in_chans):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(in_chans, 8, 3), nn.BatchNorm2d(8)
        self.drop, self.out = nn.Dropout(0.2), nn.LazyLinear(num_classes)

    def forward(self, images):
        maps = self.last_seen = self.norm(self.conv(images).relu())
        return self.out(self.drop(maps.view(len(maps), -1)))
"""
OWN = "--model nets.small:Net --data photos --image-size 16 --epochs 4 --ema 0.5".split()


@pytest.fixture
def project(tmp_path):
    class_folders(tmp_path / "photos", {"a": 20, "b": 20})
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets/small.py").write_text(MODULE)
    yield tmp_path
    for name in ("nets", "nets.small"):
        sys.modules.pop(name, None)


def test_it_trains_resumes_reports_predicts_and_exports(project):
    assert fit(project / "whole", *OWN)["test_accuracy"] == 1
    assert "<h2>Grad-CAM" in (project / "whole/report.html").read_text()
    stop_after(2, project / "broken", *OWN)
    fit(project / "broken", *OWN)
    fit(project / "repeated", "--config", "whole/config.yaml")
    for other in ("broken", "repeated"):
        assert_same_weights(project / "whole", project / other)

    expected = rows_of(project / "whole/predictions.csv")
    support.netlib(
        "predict", "whole", *OWN[:2], *(row["path"] for row in expected), "--csv", "p.csv"
    )
    assert [row["label"] for row in rows_of("p.csv")] == [row["predicted"] for row in expected]
    assert support.netlib("evaluate", "whole", *OWN[:4]) == 0
    support.netlib("export", "whole", *OWN[:2], "--onnx", "model.onnx")
    model, images = open_model("whole", OWN[1]), torch.rand(3, 3, 16, 16)
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images.numpy()})
    np.testing.assert_allclose(logits * model.spec.temperature, model(images).detach(), atol=1e-4)


def test_code_that_a_model_file_names_is_never_imported(project):
    fit(project / "run", *OWN, "--no-report")
    (project / "imported").unlink()
    output = run(BIN / "netlib", "predict", "run", "photos", status=1, PYTHONPATH=project)
    assert "Name its function again" in output and not (project / "imported").exists()
    assert "confidence" in run(BIN / "netlib", "predict", "run", "photos", *OWN[:2])


def linear(num_classes, in_chans, width=64):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(in_chans * 64, width), nn.Linear(width, num_classes)
    )


class Squeeze(nn.Module):
    def forward(self, logits):
        return logits.squeeze()


def test_a_batch_norm_that_the_function_froze_keeps_its_statistics():
    def net(**shape):
        return nn.Sequential(
            nn.BatchNorm2d(1).requires_grad_(False), nn.BatchNorm2d(1), linear(**shape)
        )

    weights = support.weights_of(netlib.fit("digits", net, epochs=1, report=False).folder)
    assert [bool(weights[f"backbone.{at}.running_mean"]) for at in "01"] == [False, True]


def test_another_network_is_refused_for_a_model_and_for_a_resume(tmp_path):
    def narrow(**shape):
        return linear(**shape, width=8)

    netlib.fit("digits", linear, epochs=1, report=False, out="run")
    with pytest.raises(netlib.UserError, match="another network"):
        netlib.Predictor("run", narrow)
    narrow.__qualname__ = linear.__qualname__
    with pytest.raises(netlib.UserError, match="network that it started from has changed"):
        netlib.fit("digits", narrow, epochs=1, report=False, out="run")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("absent.module:net", "Cannot import absent.module:net: ModuleNotFoundError"),
        ("nets/small.py:net", "write nets.small:net"),
        (lambda: None, r"\(num_classes=..., in_chans=...\) failed: TypeError"),
        (lambda **_: "net", "returns a str"),
        (lambda **_: nn.Linear(3, 3), "fails on a batch of 2 x 1 x 8 x 8"),
        (lambda **shape: linear(**shape).append(Squeeze()), r"shape \(1, 10\), not \(10,\)"),
        (lambda **_: linear(7, 1), r"shape \(2, 10\), not \(2, 7\)"),
        (lambda **shape: linear(**shape).append(nn.Softmax(1)), "gives probabilities"),
        (lambda **shape: linear(**shape).requires_grad_(False), "no parameter to train"),
    ],
)
def test_a_faulty_network_is_named(model, message, tmp_path):
    with pytest.raises(netlib.UserError, match=message):
        netlib.fit("digits", model)
    assert not list(tmp_path.iterdir())
