"""netlib.fit: in the caller's process, in a notebook, and under the launcher."""

import gc
import json
import os
import signal
import sys
import threading
import warnings
from pathlib import Path

import nbclient
import nbformat
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from PIL import Image

import netlib
from netlib.training.learner import Learner
from tests.support import LAUNCH, QUICK, assert_same_weights, fit, free_port, result_of, run
from tests.wandb_server import serving

KEYWORDS = {"data": "digits", "model": "lenet-bn", "epochs": 2, "report": False}


def test_keywords_give_the_command_s_run_each_time(tmp_path):
    fit(tmp_path / "command", *QUICK, "--precision", "fp32", "--lr", 0.02)
    netlib.fit(**KEYWORDS, precision="bf16", out="other")
    result = netlib.fit(**KEYWORDS, precision="fp32", lr=2e-2, seed=None, out=Path("run"))
    assert_same_weights(tmp_path / "command", result.folder)
    stored = result_of(tmp_path / "run")
    assert {key: getattr(result, key) for key in stored} == stored == result.as_dict()
    assert (result.task, result.folder) == ("single-label", tmp_path / "run")
    assert netlib.fit(config="run/config.yaml", out="run").as_dict() == stored
    assert result.predictor().classes == result.classes


def process_state():
    return {
        "environment": dict(os.environ),
        "handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "threads": (torch.get_num_threads(), set(threading.enumerate())),
        "random": torch.get_rng_state().tolist(),
        "accelerate": dict(AcceleratorState._shared_state),
        "rest": (gc.get_threshold(), list(warnings.filters), Image.MAX_IMAGE_PIXELS, sys.path[:]),
    }


@pytest.mark.parametrize("fails", [False, True])
def test_the_process_is_left_as_it_was_found(fails, monkeypatch, request):
    monkeypatch.delenv("OMP_NUM_THREADS")
    request.addfinalizer(lambda: (AcceleratorState._reset_state(True), torch.set_num_threads(1)))
    torch.set_num_threads(3)
    AcceleratorState._reset_state(True)
    Accelerator(cpu=True, mixed_precision="bf16")
    before = process_state()
    if fails:
        with pytest.raises(netlib.UserError, match="not finite"):
            netlib.fit(**KEYWORDS | {"model": "lenet-relu"}, optimizer="sgd", lr=1e20)
    else:
        netlib.fit(**KEYWORDS | {"report": True}).predictor().predict(Image.new("L", (8, 8)))
    assert process_state() == before


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"epoch": 3}, "Did you mean epochs"),
        ({"epochs": 0}, "whole number"),
        ({"data": None}, "Say what to train on"),
        ({"data": "absent"}, "neither a known dataset"),
        ({"config": "absent.yaml"}, "No such file"),
        ({"lr": [1, 2]}, "single"),
        ({"model": torch.nn.Linear(1, 1)}, "a function that makes a fresh network"),
    ],
)
def test_bad_input_is_an_exception(keywords, message, tmp_path):
    with pytest.raises(netlib.UserError, match=message):
        netlib.fit(**KEYWORDS | keywords)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, netlib.Stopped)]
)
def test_a_signal_saves_and_raises_and_the_same_call_goes_on(number, error, monkeypatch, capsys):
    step = Learner.step
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(Learner, "step", lambda *a: step(*a) or signal.raise_signal(number))
        netlib.fit(**KEYWORDS, out="run")
    assert netlib.fit(**KEYWORDS, out="run").epochs == 2
    assert "Resuming from step 1." in capsys.readouterr().out


def test_it_works_off_the_main_thread_and_without_gradients():
    results = []
    worker = threading.Thread(
        target=torch.no_grad()(lambda: results.append(netlib.fit(**KEYWORDS)))
    )
    worker.start()
    worker.join()
    assert results[0].test_accuracy > 0.9


def test_twice_in_a_notebook_beside_a_wandb_run_of_the_user_s(monkeypatch):
    cells = [
        "import os, netlib, wandb\nmine = wandb.init(id='mine')\nbefore = dict(os.environ)",
        *[f"netlib.fit(**{KEYWORDS})"] * 2,
        "assert wandb.run is mine\nassert not (new := os.environ.items() ^ before.items()), new",
        "mine.log({'x': 1})\nmine.finish()",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    with serving() as server:
        for name, value in server.variables.items():
            monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, str(value))
        nbclient.NotebookClient(notebook, timeout=120).execute()
    for cell in notebook.cells[1:3]:
        assert cell.outputs[-1].data["text/plain"].startswith("Result(test_accuracy=")
    assert list(server.exit_codes.values()) == [0, 0, 0] and server.summaries["mine"]["x"] == 1


SCRIPT = """
import json, os, netlib
from torch import nn

def net(num_classes, in_chans):
    network = nn.Sequential(nn.Flatten(), nn.Linear(in_chans * 64, num_classes))
    network[1].spare = nn.Linear(1, 1)
    return network

options = dict(data="digits", model=net, epochs=2, optimizer="sgd", precision="fp32")
results = [netlib.fit(**options, out=f"{os.getenv('WORLD_SIZE', 1)}-{n}") for n in "ab"]
with open(f"rank-{os.getenv('RANK')}", "w") as file:
    json.dump([(r.world_size, r.test_accuracy, r.predictor().classes[0]) for r in results], file)
"""


def test_twice_in_a_script_on_two_ranks_with_its_own_network(tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    run(sys.executable, "mine.py")
    run(*LAUNCH, "--multi_gpu", "--num_processes", 2, "--main_process_port", free_port(), "mine.py")
    accuracy = result_of(tmp_path / "1-a")["test_accuracy"]
    for rank in "01":
        assert json.loads((tmp_path / f"rank-{rank}").read_text()) == [[2, accuracy, "0"]] * 2
    assert_same_weights(tmp_path / "1-a", tmp_path / "2-b", tolerance=1e-5)
