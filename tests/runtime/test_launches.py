"""Real launches: one process, two ranks, two machines, and launches that must be refused."""

import os
import pty
import subprocess
import sys
import termios

import pytest

from netlib.base.parallel import usable_cores
from tests.support import (
    LAUNCH,
    PYTHON,
    QUICK,
    ROOT,
    TWO_RANKS,
    assert_same_weights,
    class_folders,
    fit,
    free_port,
    history_of,
    result_of,
    rows_of,
    run,
    started,
    wait_for,
    write_images,
)

SCRIPT = ROOT / "train.py"
# 1,437 images in batches of 100 end in a short one.
PLAIN = "--model lenet --data digits --epochs 2 --batch-size 100 --precision fp32".split()
PLAIN += "--optimizer sgd --lr 0.5 --rotate 15 --shift 0.1 --cutmix 1".split()
PLAIN += "--clip-grad 0.5 --no-report".split()


def test_a_bare_launch_uses_every_core_and_draws_a_bar(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    screen, line = pty.openpty()
    termios.tcsetwinsize(line, (24, 120))
    with subprocess.Popen(
        ["accelerate", "launch", SCRIPT, *QUICK], stdout=line, stderr=line
    ) as job:
        os.close(line)
        shown = b""
        with pytest.raises(OSError), open(screen, "rb", buffering=0) as terminal:
            while True:
                shown += terminal.read(4096)
    assert job.returncode == 0, shown
    assert b"%|" in shown and b" left" in shown and b"95% interval" in shown
    (folder,) = tmp_path.glob("runs/lenet-bn-digits-*")
    assert result_of(folder)["threads"] == usable_cores()
    assert result_of(folder)["test_accuracy"] > 0.9


def test_the_shipped_config_leaves_precision_to_us_and_keeps_a_chosen_thread_count(tmp_path):
    launcher = [*LAUNCH, "--config_file", ROOT / "accelerate_config.yaml"]
    options = [*QUICK, "--model", "fastnet", "--epochs", 1, "--image-size", 8]
    output = run(*launcher, SCRIPT, *options, "--out", "launched", OMP_NUM_THREADS=1)
    assert "\r" not in output
    assert result_of(tmp_path / "launched")["threads"] == 1
    assert (
        result_of(tmp_path / "launched")["precision"]
        == fit(tmp_path / "plain", *options)["precision"]
    )


def test_one_rank_two_ranks_and_accumulation_give_the_same_weights(tmp_path):
    fit(tmp_path / "one", *PLAIN)
    fit(tmp_path / "accumulated", *PLAIN, "--accumulate", 3)
    run(*TWO_RANKS, *PLAIN, "--out", "two", "--accumulate", 2)
    assert result_of(tmp_path / "two")["world_size"] == 2
    fit(tmp_path / "unturned", *PLAIN, "--rotate", 0)
    with pytest.raises(AssertionError):  # the tolerance is tight enough to see augmentation
        assert_same_weights(tmp_path / "one", tmp_path / "unturned", tolerance=1e-5)
    for other in ("two", "accumulated"):
        assert_same_weights(tmp_path / "one", tmp_path / other, tolerance=1e-5)
        for ours, theirs in zip(
            history_of(tmp_path / "one"), history_of(tmp_path / other), strict=True
        ):
            assert ours == pytest.approx(theirs, abs=1e-4)


def test_two_machines_train_as_one_job_with_fewer_images_than_ranks(tmp_path, resnet18_weights):
    """Each has its own cache, and neither is told that it has no GPU."""
    class_folders(tmp_path / "photos/train", {"a": 3, "b": 2})
    write_images(tmp_path / "photos", ["val/a/only.png", "test/b/only.png"])
    cluster = [*LAUNCH, "--multi_gpu", "--num_processes", 2, "--num_machines", 2]
    cluster += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    options = ["--data", "photos", "--model", "resnet18", "--weights", resnet18_weights, "--freeze"]
    options += ["--image-size", 32, "--batch-size", 2, "--epochs", 2, "--precision", "fp32"]
    job = [SCRIPT, *options, "--out", "run"]
    with started(*cluster, "--machine_rank", 1, *job, NETLIB_CACHE_DIR="second") as second:
        run(*cluster, "--machine_rank", 0, *job, NETLIB_CACHE_DIR="first")
        assert "Test accuracy" not in second.communicate(timeout=60)[0]
        assert second.returncode == 0
    result = result_of(tmp_path / "run")
    assert (result["world_size"], result["test_count"]) == (2, 1)
    assert len(rows_of(tmp_path / "run/predictions.csv")) == 1
    fit(tmp_path / "alone", *options)
    assert_same_weights(tmp_path / "run", tmp_path / "alone", tolerance=1e-3)


def test_a_launch_that_would_silently_be_one_process_is_refused():
    output = run(*LAUNCH, "--quiet", "--cpu", "--num_processes", 2, SCRIPT, *QUICK, status=1)
    assert "launch/processes.sh" in output and "Traceback" not in output


def test_copies_started_by_a_scheduler_are_refused():
    output = run(*PYTHON, *QUICK, status=1, SLURM_STEP_NUM_TASKS=2)
    assert output.count("\n") == 1 and "independent copies" in output


@pytest.mark.parametrize(
    ("flags", "config", "expected"),
    [
        (["--mixed_precision", "no", "--num_cpu_threads_per_process", "3"], "bf16", "fp32 3"),
        ([], "'no'", "fp32 1"),
        ([], "bf16", "bf16 1"),
    ],
)
def test_a_precision_given_to_the_launcher_is_seen(flags, config, expected, tmp_path):
    shipped = (ROOT / "accelerate_config.yaml").read_text()
    (tmp_path / "chosen.yaml").write_text(f"{shipped}mixed_precision: {config}\n")
    (tmp_path / "show.py").write_text(
        "from netlib.runtime.launcher import inspect_launch as see\n"
        "print(see().precision, see().threads)"
    )
    assert expected in run(*LAUNCH, "--config_file", "chosen.yaml", *flags, "show.py")


def test_our_precision_flag_wins_over_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert fit(tmp_path / "theirs", *QUICK, "--epochs", 1)["precision"] == "bf16"
    assert (
        fit(tmp_path / "ours", *QUICK, "--epochs", 1, "--precision", "fp32")["precision"] == "fp32"
    )


def test_help_mistakes_and_commands_without_a_model_do_not_import_torch():
    modules = ", ".join(f"netlib.commands.{name}" for name in ("main", "compare", "cache"))
    for words in (["-m", "netlib.train", "--help"], ["-c", f"import {modules}"]):
        assert "torch" not in run(sys.executable, "-X", "importtime", *words).replace(
            "torch.compile", ""
        )


def test_three_ranks_give_the_weights_of_one_and_resume_bit_for_bit(tmp_path):
    three = [ROOT / "launch/processes.sh", 3, *PLAIN]
    fit(tmp_path / "one", *PLAIN)
    run(*three, "--out", "three")
    assert (
        result_of(tmp_path / "three")["world_size"],
        result_of(tmp_path / "three")["test_count"],
    ) == (3, 180)
    assert_same_weights(tmp_path / "one", tmp_path / "three", tolerance=1e-5)
    with started(*three, "--out", "broken", "--checkpoint-minutes", 0):
        wait_for(lambda: list(tmp_path.glob("broken/checkpoints/step-*")))
    assert "Resuming from step" in run(*three, "--out", "broken")
    assert_same_weights(tmp_path / "three", tmp_path / "broken")
