"""`pytest -m gpu`: the CUDA paths."""

import signal
import sys

import pytest
import torch
from safetensors.torch import save_file

from tests.support import (
    LAUNCH,
    QUICK,
    ROOT,
    assert_same_weights,
    class_folders,
    free_port,
    history_of,
    read_until,
    result_of,
    rows_of,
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


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_fp16_skips_overflowing_steps_and_goes_on(optimizer, tmp_path):
    prelude = """
import torch
from netlib.training.learner import Learner
real = Learner.step
def step(learner, batch, number, rate):
    scaler = learner._accelerator.scaler
    if number in (0, 9):  # the first of all, and a recorded one
        scaler.scale(torch.full((2**18,), torch.nan, device="cuda"))  # NaN in the freed memory
        scaler.update(2.0**100)
        before = [p.clone() for p in learner.network.parameters()]
    real(learner, batch, number, rate)
    if number in (0, 9):
        assert all(map(torch.equal, before, learner.network.parameters()))
        assert scaler.get_scale() == 2.0**99
        scaler.update(1024.0)
Learner.step = step
"""
    on_gpu(tmp_path, "run", "--precision", "fp16", "--optimizer", optimizer, prelude=prelude)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_recorded_steps_equal_plain_ones_bit_for_bit(optimizer, tmp_path):
    options = ["--model", "cnn4", "--image-size", 16, "--optimizer", optimizer, "--ema", 0.5]
    options += ["--epochs", 12, "--clip-grad", 5, "--accumulate", 2, "--no-report"]
    prelude = """
import pathlib, torch, netlib.training.graphs as graphs
torch.backends.cudnn.deterministic = True
real = torch.cuda.CUDAGraph.replay
torch.cuda.CUDAGraph.replay = lambda graph: (real(graph), pathlib.Path("replayed").touch())
"""
    on_gpu(tmp_path, "plain", *options, prelude=prelude + "graphs.MOST_MEMORY_SHARE = 0")
    assert not (tmp_path / "replayed").exists()
    on_gpu(tmp_path, "recorded", *options, prelude=prelude)
    assert (tmp_path / "replayed").exists()
    assert_same_weights(tmp_path / "plain", tmp_path / "recorded")


def test_compile(tmp_path):
    on_gpu(tmp_path, "run", "--compile", "--accumulate", 2)


def test_a_batch_beyond_the_card_s_memory_is_taken_in_several_passes(tmp_path):
    code = """
import torch
from netlib.train import main
torch.cuda.set_per_process_memory_fraction(3e9 / torch.cuda.mem_get_info()[1])
main()"""
    options = [*QUICK, "--model", "resnet18", "--image-size", 224, "--batch-size", 512]
    assert "each batch takes" in run(sys.executable, "-c", code, *options, "--out", "run")
    assert result_of(tmp_path / "run")["peak_memory_gb"] < 3


def test_only_data_trains_and_then_predicts_as_it_scored(tmp_path):
    import timm

    weights = tmp_path / "data/weights/timm/convnext_tiny.fb_in22k.safetensors"
    weights.parent.mkdir(parents=True)
    save_file(timm.create_model("convnext_tiny.fb_in22k").state_dict(), weights)
    photos = class_folders(tmp_path / "photos", {"a": 60, "b": 60, "c": 60})
    run(sys.executable, ROOT / "train.py", "--data", photos, "--data-dir", "data", "--out", "run")
    assert result_of(tmp_path / "run")["test_accuracy"] == 1
    command = "from netlib.commands.main import main; main()"
    run(sys.executable, "-c", command, "predict", "run", photos, "--csv", "labels.csv")
    rows = rows_of(tmp_path / "labels.csv")
    assert len(rows) == 180 and all(f"/{row['label']}/" in row["path"] for row in rows)


def test_two_processes_on_one_card_agree_with_one(tmp_path):
    options = [*QUICK, "--model", "lenet-relu", "--precision", "fp32", "--optimizer", "sgd"]
    options += ["--rotate", 10, "--lr", 0.02]
    exact = {"CUDA_VISIBLE_DEVICES": 0, "NVIDIA_TF32_OVERRIDE": 0}
    two = ["--multi_gpu", "--num_processes", 2, "--main_process_port", free_port()]
    run(*LAUNCH, *two, ROOT / "train.py", *options, "--out", "two", **exact)
    run(sys.executable, ROOT / "train.py", *options, "--out", "one", **exact)
    result = result_of(tmp_path / "two")
    assert result["world_size"] == 2 and result["device"].startswith("cuda")
    assert_same_weights(tmp_path / "one", tmp_path / "two", tolerance=1e-3)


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


@pytest.mark.parametrize("compiling", ["--compile", "--no-compile"])
def test_growing_crops_from_the_compressed_store(compiling, tmp_path):
    options = ["--model", "resnet18", "--image-size", 32, "--crop", 0.7, "--train-size", "28-32"]
    options += ["--trivial-augment", 0.5, "--drop-path", 0.1, "--epochs", 12]
    on_gpu(tmp_path, "run", *options, compiling)
