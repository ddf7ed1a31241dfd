"""Run folders that earlier releases wrote. Add one for each new format version; never edit one."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import train
from data.decode import resized
from netlib import Predictor
from tests.support import ROOT, assert_same_weights, fit, index_at, netlib, result_of, rows_of

OPTIONS = "--data digits --model lenet-relu --image-size 12 --optimizer sgd --epochs 4".split()
OPTIONS += "--precision fp32 --no-report".split()


@pytest.fixture(params=sorted((ROOT / "tests/released").iterdir()), ids=lambda path: path.name)
def released(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


def test_a_model_gives_the_predictions_that_it_gave(released):
    predictor = Predictor(released / "finished/model.safetensors")
    rows, digits = rows_of(released / "finished/predictions.csv"), index_at("digits").packed.load()
    images = (Image.fromarray(digits[int(row["path"][-4:])]) for row in rows)
    logits = predictor.logits(np.stack([resized(image, predictor.shape) for image in images]))
    confidence, predicted = torch.softmax(logits, 1).max(1)
    assert [predictor.classes[at] for at in predicted] == [row["predicted"] for row in rows]
    assert confidence.tolist() == pytest.approx([float(r["confidence"]) for r in rows], abs=1e-3)


def test_a_finished_run_is_reported_and_compared(released, capsys):
    assert train.train([*OPTIONS, "--out", str(released / "finished")]) == 0
    assert netlib("compare", released / "finished") == 0
    accuracy = result_of(released / "finished")["test_accuracy"]
    assert capsys.readouterr().out.count(f"{accuracy:.2%}") == 2


def test_a_stopped_run_goes_on_to_the_same_weights(released, capsys):
    fit(released / "stopped", *OPTIONS)
    assert "Resuming from step 40." in capsys.readouterr().out
    assert_same_weights(released / "stopped", released / "finished", tolerance=1e-3)
