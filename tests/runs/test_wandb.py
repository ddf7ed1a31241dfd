"""The real W&B client against the loopback stand-in."""

import json
import shlex
import signal

import pytest
import yaml

from tests.support import (
    BIN,
    PYTHON,
    QUICK,
    ROOT,
    TWO_RANKS,
    free_port,
    history_of,
    read_until,
    result_of,
    run,
    started,
    wait_for,
)
from tests.wandb_server import KEY, serving

IMPATIENT = {"WANDB_INIT_TIMEOUT": 4, "WANDB_FINISH_TIMEOUT": 2}
ENDLESS = [*QUICK, "--epochs", "5000"]


@pytest.fixture
def server():
    with serving() as stand_in:
        yield stand_in


def steps(points):
    return [point["step"] for point in points if "train/loss" in point]


def assert_key_is_nowhere(folder, output):
    assert KEY not in output
    assert not [p for p in folder.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]


def test_two_ranks_stream_one_run_while_training(server, tmp_path):
    naming = ["--wandb-project", "shapes", "--wandb-name", "first", "--wandb-tags", "a, b"]
    with started(*TWO_RANKS, *ENDLESS, *naming, **server.variables, WANDB_ENTITY="lab") as job:
        wait_for(lambda: any("val/accuracy" in point for point in server.history()))
        assert job.poll() is None
    (recorded,) = server.runs.values()
    assert [recorded[key] for key in ("project", "entity", "displayName")] == [
        "shapes",
        "lab",
        "first",
    ]
    assert recorded["tags"] == ["a", "b"]
    assert json.loads(recorded["config"])["model"]["value"] == "lenet-bn"
    assert {"train/loss", "train/accuracy", "lr", "images_per_second", "memory_gb"} <= set(
        server.history()[0]
    )


def test_a_killed_job_continues_its_run_with_every_point_once(server, tmp_path):
    command = [
        *PYTHON,
        *QUICK,
        "--report",
        "--epochs",
        60,
        "--checkpoint-minutes",
        0.01,
        "--out",
        "run",
    ]
    with started(*command, **server.variables) as job:
        wait_for(lambda: server.history() and list(tmp_path.glob("run/checkpoints/step-*")))
        read_until(job, "Epoch")
    assert not (tmp_path / "run/result.json").exists()
    output = run(*command, **server.variables)
    assert "Resuming" in output and "W&B failed" not in output
    (name,) = server.runs
    assert steps(server.history()) == steps(history_of(tmp_path / "run"))
    assert server.summaries[name]["test_accuracy"] == result_of(tmp_path / "run")["test_accuracy"]
    assert server.exit_codes[name] == 0
    assert any("grad_cam" in path for path in server.uploads)
    assert any("html/report" in path for path in server.uploads)
    assert_key_is_nowhere(tmp_path / "run", output)


def test_a_planned_stop_is_no_failure(server):
    code = """
from netlib.runtime.stopping import TIME_LIMIT, StopWatch
from netlib.train import main
from netlib.training.learner import Learner
Learner.step = lambda *args, real=Learner.step: (
    real(*args), setattr(StopWatch, "reason", lambda _: TIME_LIMIT)
)
main()"""
    output = run(PYTHON[0], "-c", code, *ENDLESS, **server.variables)
    assert "Stopped by --max-minutes" in output and [*server.exit_codes.values()] == [0]


def test_without_a_key_it_records_offline_and_the_printed_command_uploads_it_all(server, tmp_path):
    command = [*PYTHON, *QUICK, "--epochs", 20, "--out", "my run"]
    with started(*command, WANDB_MODE=None) as job:
        read_until(job, "Epoch 3/")
        job.send_signal(signal.SIGTERM)
        job.communicate()
    output = run(*command, WANDB_MODE=None)
    upload = shlex.split(output.partition("To upload: ")[2].splitlines()[0])
    assert not server.runs
    assert len(list(tmp_path.glob("my run/wandb/offline-run-*"))) == 1
    run(BIN / upload[0], *upload[1:], **server.variables)
    assert steps(server.history()) == steps(history_of(tmp_path / "my run"))


@pytest.mark.parametrize("fault", ["down", "rejected key", "stalls", "hangs at the end"])
def test_a_failing_server_costs_one_notice(fault, server, tmp_path):
    variables = server.variables | IMPATIENT
    if fault == "down":
        variables["WANDB_BASE_URL"] = f"http://127.0.0.1:{free_port()}"
    elif fault == "rejected key":
        server.rejects = True
    elif fault == "stalls":
        server.stalls = lambda body: "files" in body
    else:
        server.stalls = lambda body: body.get("complete")
    output = run(*PYTHON, *QUICK, "--out", "run", **variables)
    assert output.count("metrics.jsonl has the whole history") == 1, output
    assert "Traceback" not in output and "wandb sync" in output
    at_the_start = fault in ("down", "rejected key")
    assert ("so it records offline" if at_the_start else "W&B is streaming") in output
    assert len(list(tmp_path.glob("run/wandb/offline-run-*"))) == at_the_start
    assert history_of(tmp_path / "run")[-1]["test/accuracy"] > 0.9
    assert_key_is_nowhere(tmp_path / "run", output)


def test_the_sweep_file_s_command_trains_and_reports_its_metric(server, tmp_path):
    sweep = yaml.safe_load((ROOT / "launch/sweep.yaml").read_text())
    values = {
        name: choice.get("value") or choice.get("max") or choice["values"][0]
        for name, choice in sweep["parameters"].items()
    }
    macros = {
        "${program}": [ROOT / sweep["program"]],
        "${args}": [f"--{name}={value}" for name, value in values.items()],
    }
    command = [word for part in sweep["command"] for word in macros.get(part, [part])]
    run(*command, "--epochs=1", **server.variables, WANDB_RUN_ID="agent1", WANDB_SWEEP_ID="sweep1")
    assert server.runs["agent1"]["sweep"] == "sweep1"
    assert server.summaries["agent1"][sweep["metric"]["name"]] > 0.5


def test_the_environment_is_never_emptied_while_w_and_b_reads_it(server, tmp_path):
    """It would lose its server's address, and send the key to the public one."""
    code = """
import os, threading
from netlib.train import main
real = os.environ.clear
def clear():
    assert not [t for t in threading.enumerate() if t.name.endswith("(_work)")], "W&B is running"
    real()
os.environ.clear = clear
main()"""
    run(PYTHON[0], "-c", code, *QUICK, **server.variables)
    assert steps(server.history())
