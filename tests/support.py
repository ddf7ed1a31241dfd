"""Small generated datasets, and ways to start real jobs."""

import contextlib
import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

from netlib.base.observer import Observer
from netlib.commands.main import dispatch
from netlib.data.cache import cached_images
from netlib.data.copies.families import find_copies
from netlib.data.dataset import split_dataset
from netlib.data.decode import Shape
from netlib.data.sources.reading import ROLES, Reading
from netlib.data.sources.recognise import index_of
from netlib.data.split import SplitRule
from netlib.train import command
from netlib.training.learner import Learner

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
PYTHON = [sys.executable, ROOT / "train.py"]
LAUNCH = [BIN / "accelerate-launch"]  # `accelerate launch`, with seconds less of imports
TWO_RANKS = [ROOT / "launch/processes.sh", "2"]
QUICK = ["--model", "lenet-bn", "--data", "digits", "--epochs", "2", "--no-report"]
# Dropout, batch norm and augmentation: all that a resume could get wrong.
NOISY = "--model cnn4 --data digits --image-size 16 --epochs 3 --batch-size 128".split()
NOISY += "--optimizer adamw --rotate 10 --mixup 0.2 --ema 0.9 --log-every 4 --no-report".split()
NAMES = ["$a$", "<b>x", "=1+1", "猫"]  # the first and the last look alike, so there are mistakes


def noise(seed, size=(16, 16), tint=0):
    """A picture unlike any other, whose `tint` channel is bright enough to learn."""
    pixels = np.random.default_rng(seed).integers(0, 100, (*size[::-1], 3), np.uint8)
    pixels[..., tint % 3] += 150
    return Image.fromarray(pixels)


def scene(seed, size=(120, 90)):
    """With large shapes and finer ones, as a photo has."""
    draws = np.random.default_rng(seed)
    blots = (Image.fromarray(draws.integers(0, 256, (n, n, 3), np.uint8)) for n in (5, 14))
    return Image.blend(*(image.resize(size, Image.Resampling.BICUBIC) for image in blots), 0.35)


def write_images(root, names, tint=0, seed=0):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        noise([seed, number, *str(name).encode()], tint=tint).save(root / name, "PNG")
    return root


def class_folders(root, sizes):
    for tint, (label, count) in enumerate(sizes.items()):
        names = [f"{label}/{number}.png" for number in range(count)]
        write_images(root, names, tint, seed=list(root.name.encode())[-1])
    return root


def index_at(path, /, notices=None, **options):
    observer = Observer(notices.append) if notices is not None else Observer()
    cache = Path(os.environ["NETLIB_CACHE_DIR"])
    data = str(path) if isinstance(path, str | Path) else path
    reading = Reading(**{f"{k}_column" if k in ROLES else k: v for k, v in options.items()})
    return index_of(data, cache, cache, reading, observer)


def dataset_at(path, notices=None, size=8, **options):
    observer = Observer(notices.append) if notices is not None else Observer()
    index = index_at(path, notices, **options)
    images = cached_images(index, Shape(size), Path(os.environ["NETLIB_CACHE_DIR"]), 2, observer)
    copies = find_copies(images, observer)
    return split_dataset(images, SplitRule(0, 0.1, 0.1), observer, copies=copies)


def fit(out, *options):
    """Train in this process. Returns result.json."""
    assert command([*map(str, options), "--out", str(out)]) == 0
    return result_of(out)


def stop_after(step, out, *options, using=signal.SIGTERM):
    """Train in this process, which gets a real signal during the given step."""
    take_step = Learner.step

    def signalled(learner, batch, number, rate):
        take_step(learner, batch, number, rate)
        if number + 1 == step:
            os.kill(os.getpid(), using)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "step", signalled)
        assert command([*map(str, options), "--out", str(out)]) == 128 + using


def netlib(*words):
    return dispatch([*map(str, words)])


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


def config_of(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def history_of(folder):
    """The history without the figures that depend on the clock."""
    points = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [
        {k: v for k, v in p.items() if k not in ("images_per_second", "memory_gb")} for p in points
    ]


def weights_of(folder):
    return load_file(folder / "model.safetensors")


def assert_same_weights(one, other, tolerance=0.0):
    torch.testing.assert_close(weights_of(one), weights_of(other), rtol=0, atol=tolerance)


def assert_same_run(one, other):
    assert_same_weights(one, other)
    for ours, theirs in zip(history_of(one), history_of(other), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-5)
    assert (one / "predictions.csv").read_text() == (other / "predictions.csv").read_text()


@contextlib.contextmanager
def started(*words, cwd=None, **variables):
    """A running command, ended with all its descendants when the block is left."""
    process = psutil.Popen(
        [*map(str, words)],
        env={k: str(v) for k, v in (os.environ | variables).items() if v is not None},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()
        process.stdout.close()


def run(*words, status=0, **variables):
    """The output of a command that must end with `status`."""
    with started(*words, **variables) as process:
        output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    return output


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"no {text!r} in:\n{seen}"
        seen += line
    return seen


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def settled(model):
    """With batch-norm statistics and scales that are not their defaults."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in (layer.weight.data, layer.running_var, layer.running_mean):
                tensor.uniform_(0.5, 1)
    return model.eval()
