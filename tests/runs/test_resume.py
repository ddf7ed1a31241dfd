"""Stopping, killing and resuming give the result of a run that was never interrupted."""

import signal
import subprocess

import pytest
import torch

from benchmarks.faults import COMPRESSED, fault_run
from netlib.base.errors import UserError
from netlib.inference.scorer import Scorer
from netlib.runs import folder as run_folder
from netlib.tasks.single_label import SingleLabel
from netlib.train import command
from tests.support import (
    LAUNCH,
    NOISY,
    PYTHON,
    QUICK,
    ROOT,
    TWO_RANKS,
    assert_same_run,
    assert_same_weights,
    class_folders,
    fit,
    noise,
    read_until,
    result_of,
    run,
    started,
    stop_after,
    wait_for,
    weights_of,
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        fit(folder, *NOISY)
    return folder


def test_stops_twice_in_an_epoch_at_its_end_and_at_the_last_step(unbroken, tmp_path, capsys):
    stops = {3: signal.SIGTERM, 7: signal.SIGUSR1, 12: signal.SIGINT, 36: signal.SIGTERM}
    for step, number in stops.items():
        stop_after(step, tmp_path, *NOISY, using=number)
        assert (
            f"Saved at step {step}.\nStopped by {number.name}. To go on" in capsys.readouterr().out
        )
    fit(tmp_path, *NOISY)
    assert_same_run(unbroken, tmp_path)
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize(
    "options",
    [
        ["--model", "fastnet", "--optimizer", "muon", "--balance", "sample"],
        ["--model", "resnet18", "--optimizer", "sgd", "--lr", 0.01, "--batch-size", 512],
    ],
)
def test_other_optimizers_resume_exactly(options, tmp_path):
    options = [*NOISY, "--epochs", 1, *options]
    fit(tmp_path / "whole", *options)
    stop_after(2, tmp_path / "broken", *options)
    fit(tmp_path / "broken", *options)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("damage", ["cut in half", "overwritten inside", "both"])
def test_a_damaged_checkpoint_is_skipped_with_a_notice(damage, unbroken, tmp_path, capsys):
    for step in (2, 5, 15):
        stop_after(step, tmp_path, *NOISY)
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    content = newest.read_bytes()
    half = content[: len(content) // 2]
    newest.write_bytes(half.ljust(len(content), b"\0") if damage == "overwritten inside" else half)
    if damage == "both":
        older.write_bytes(b"")
    capsys.readouterr()
    fit(tmp_path, *NOISY)
    output = capsys.readouterr().out
    assert f"Skipped the damaged checkpoint {newest}" in output
    assert ("Resuming from step" in output) == (damage != "both")
    assert_same_run(unbroken, tmp_path)


def test_the_best_weights_and_patience_survive_a_restart(tmp_path, monkeypatch):
    scores, validated = iter([0.9, 0.7, 0.8]), []
    real_scores, real_logits = SingleLabel.scores, Scorer.judged

    def logits(scorer, *rest):
        weights = scorer.module.network.state_dict()
        validated.append({name: tensor.clone() for name, tensor in weights.items()})
        return real_logits(scorer, *rest)

    monkeypatch.setattr(Scorer, "judged", logits)
    monkeypatch.setattr(
        SingleLabel, "scores", lambda *a: real_scores(*a) | {"accuracy": next(scores, 0)}
    )
    options = [*NOISY, "--epochs", 9, "--patience", 2]
    stop_after(26, tmp_path, *options)
    result = fit(tmp_path, *options)
    assert (result["val_accuracy"], result["best_epoch"], result["epochs"]) == (0.9, 1, 3)
    torch.testing.assert_close(weights_of(tmp_path), validated[0], rtol=0, atol=0)


def test_from_one_process_to_two_and_back_with_a_signal_to_one_rank(tmp_path):
    options = [*QUICK, "--model", "lenet-relu", "--optimizer", "sgd", "--lr", 0.002, "--epochs", 8]
    options += ["--precision", "fp32"]
    fit(tmp_path / "whole", *options)
    stop_after(5, tmp_path / "run", *options)
    with started(*TWO_RANKS, *options, "--out", "run") as job:
        assert "Resuming from step 5" in read_until(job, "Epoch 1/")
        next(c for c in job.children() if c.environ().get("RANK") == "1").send_signal(
            signal.SIGUSR1
        )
        output = job.communicate(timeout=60)[0]
    assert "Saved at step" in output and "Stopped by SIGUSR1" in output
    fit(tmp_path / "run", *options)
    assert_same_weights(tmp_path / "whole", tmp_path / "run", tolerance=1e-4)


def test_random_kills_leave_the_weights_bit_for_bit_the_same(tmp_path):
    report = fault_run(tmp_path, COMPRESSED, ranks=1, trials=1, kills=3, seed=1)
    assert (report.kills, report.identical) == (3, 1)


def test_a_finished_run_is_reported_and_never_touched(tmp_path, capsys):
    fit(tmp_path, *QUICK)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    capsys.readouterr()
    fit(tmp_path, *QUICK)
    output = capsys.readouterr().out
    assert "already finished.\nBest weights" in output and "\nTest accuracy" in output
    with pytest.raises(UserError, match="--epochs was 2, now 3"):
        fit(tmp_path, *QUICK, "--epochs", 3)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_changed_settings_or_data_are_refused_but_moved_data_is_not(tmp_path):
    photos = class_folders(tmp_path / "photos", {"a": 8, "b": 8})
    options = [*QUICK, "--epochs", 3, "--data", photos]
    stop_after(1, tmp_path / "run", *options, "--lr", 0.123)
    with pytest.raises(UserError, match=r"--lr was 0\.123, now"):
        fit(tmp_path / "run", *options)
    noise(99).save(photos / "a/new.png")
    with pytest.raises(UserError, match=r"other data: .*train was 12 images .* now 13 images"):
        fit(tmp_path / "run", *options, "--lr", 0.123)
    (photos / "a/new.png").unlink()
    moved = photos.rename(tmp_path / "elsewhere")
    assert fit(tmp_path / "run", *options, "--lr", 0.123, "--data", moved)["epochs"] == 3


def test_a_folder_with_someone_else_s_files_is_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="no netlib run"):
        fit(tmp_path, *QUICK)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_second_job_is_refused_and_sigterm_to_the_launcher_saves(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "LOCK_SECONDS", 0.1)
    options = [*QUICK, "--epochs", 5000]
    with started(*LAUNCH, ROOT / "train.py", *options, "--out", "run") as job:
        read_until(job, "Epoch 1/")
        with pytest.raises(UserError, match="Another job is running"):
            fit(tmp_path / "run", *options)
        job.terminate()
        assert "Saved at step" in job.communicate(timeout=60)[0]


def test_a_rank_whose_launcher_dies_saves_and_stops():
    with started(*LAUNCH, ROOT / "train.py", *QUICK, "--epochs", 5000) as job:
        read_until(job, "Epoch 1/")
        (rank,) = job.children()
        job.send_signal(signal.SIGUSR1)
        try:
            output = job.communicate(timeout=60)[0]
        except subprocess.TimeoutExpired:
            rank.kill()
            raise
    assert "Saved at step" in output and "again with --out runs/lenet-bn-digits-" in output


@pytest.mark.parametrize(
    "mostly",
    [
        ["--batch-size", 4],
        ["--batch-size", 64, "--val-fraction", 0.85, "--image-size", 64],
        ["--checkpoint-minutes", 0],
    ],
    ids=["training", "validating", "saving"],
)
def test_a_rank_that_stops_answering_ends_the_job(mostly, tmp_path):
    options = [*QUICK, *mostly, "--epochs", 5000, "--log-every", 2, "--out", "run"]
    history = tmp_path / "run/metrics.jsonl"
    with started(*TWO_RANKS, *options, NETLIB_RANK_TIMEOUT=8) as job:
        wait_for(lambda: history.exists() and history.stat().st_size)
        frozen = next(child for child in job.children() if child.environ().get("RANK") == "1")
        frozen.suspend()
        read_until(job, "error: Another process of this job died or stopped answering")
        frozen.kill()
        assert job.wait(60) != 0


def test_max_minutes_stops_cleanly_before_and_during_training(tmp_path, capsys):
    options = [*QUICK, "--epochs", "5000", "--out", str(tmp_path), "--max-minutes"]
    assert command([*options, "1e-9"]) == 0
    assert "Stopped by --max-minutes" in capsys.readouterr().out
    wait_for(lambda: command([*options, "0.03"]) == 0 and list(tmp_path.glob("checkpoints/*")))
    assert not (tmp_path / "result.json").exists()


def test_a_full_disk_is_one_line_and_leaves_the_last_checkpoint_whole(unbroken, tmp_path):
    stop_after(5, tmp_path, *NOISY)
    before = sorted((tmp_path / "checkpoints").iterdir())
    limited = ["bash", "-c", 'ulimit -f 300; exec "$@"', "-"]  # writes fail as on a full disk
    output = run(*limited, *PYTHON, *NOISY, "--checkpoint-minutes", 0, "--out", tmp_path, status=1)
    assert "Traceback" not in output
    assert output.splitlines()[-1].startswith(f"error: {tmp_path}/checkpoints/step-000000006")
    assert sorted((tmp_path / "checkpoints").iterdir()) == before
    fit(tmp_path, *NOISY)
    assert_same_run(unbroken, tmp_path)


def test_the_saved_config_repeats_the_run(unbroken, tmp_path):
    assert command(["--config", str(unbroken / "config.yaml")]) == 0
    (repeat,) = tmp_path.glob("runs/*")
    assert_same_run(unbroken, repeat)
    assert result_of(repeat)["test_fingerprint"] == result_of(unbroken)["test_fingerprint"]
