"""`pytest -m gpu`: the CUDA paths."""

import signal
import sys

import pytest
import torch

from tests.support import (
    LAUNCH,
    QUICK,
    ROOT,
    history_of,
    read_until,
    result_of,
    run,
    started,
)

pytestmark = pytest.mark.gpu
OPTIONS = [*QUICK, "--model", "fastnet", "--epochs", 4, "--rotate", 10, "--mixup", 0.1, "--report"]


def on_gpu(tmp_path, name, *options, prelude=""):
    """In a process of its own, since Accelerate keeps the device that it first chose."""
    code = f"from netlib.train import main\n{prelude}\nmain()"
    output = run(sys.executable, "-c", code, *OPTIONS, *options, "--out", name)
    result = result_of(tmp_path / name)
    assert result["device"].startswith("cuda") and result["test_accuracy"] > 0.9
    assert "could not be drawn" not in output
    return result


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
def test_every_precision_trains(precision, tmp_path):
    assert on_gpu(tmp_path, "run", "--precision", precision)["precision"] == precision


def test_fp16_skips_an_overflowing_step_and_goes_on(tmp_path):
    prelude = """
import torch
from netlib.training.learner import Learner
real = Learner.step
def step(learner, batch, number, rate):
    scaler = learner._accelerator.scaler
    if number == 3:
        scaler.update(2.0**100)
        before = [p.clone() for p in learner.network.parameters()]
    real(learner, batch, number, rate)
    if number == 3:
        assert all(map(torch.equal, before, learner.network.parameters()))
        assert scaler.get_scale() == 2.0**99
        scaler.update(1024.0)
Learner.step = step
"""
    on_gpu(tmp_path, "run", "--precision", "fp16", "--optimizer", "adamw", prelude=prelude)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_compile(accumulate, tmp_path):
    on_gpu(tmp_path, "run", "--compile", "--accumulate", accumulate)


def test_resident_and_prefetched_data_train_alike(tmp_path):
    steady = ["--precision", "fp32", "--optimizer", "sgd", "--lr", 0.02]
    on_gpu(tmp_path, "resident", *steady)
    on_gpu(
        tmp_path,
        "prefetched",
        *steady,
        prelude="import netlib.data.feed as b; b.RESIDENT_SHARE = 0",
    )
    resident, prefetched = (history_of(tmp_path / name)[0] for name in ("resident", "prefetched"))
    assert resident == pytest.approx(prefetched, rel=0.02)


def test_a_stopped_fp16_run_resumes(tmp_path):
    options = ["--precision", "fp16", "--epochs", 30]
    with started(
        *LAUNCH, "--num_processes", 1, ROOT / "train.py", *OPTIONS, *options, "--out", "run"
    ) as job:
        read_until(job, "Epoch 1/")
        job.send_signal(signal.SIGTERM)
        assert "Saved at step" in job.communicate()[0]
    assert on_gpu(tmp_path, "run", *options)["epochs"] == 30


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_with_synchronised_batch_norm(tmp_path):
    run(
        *LAUNCH,
        "--multi_gpu",
        "--num_processes",
        2,
        ROOT / "train.py",
        *OPTIONS,
        "--batch-size",
        16,
        "--out",
        "run",
    )
    result = result_of(tmp_path / "run")
    assert result["world_size"] == 2 and result["test_accuracy"] > 0.9
