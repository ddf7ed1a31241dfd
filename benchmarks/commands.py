"""Timing whole commands, and printing what was measured."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from netlib.base.run_files import Point
from netlib.runs.history import read_history

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
NETLIB, TRAIN = BIN / "netlib", BIN / "netlib-train"
LAUNCH = (BIN / "accelerate", "launch", ROOT / "train.py")


@dataclass(frozen=True)
class Timed:
    seconds: float
    result: dict[str, Any]
    history: list[Point]

    @property
    def speed(self) -> float:
        return training_speed(self.history)


def timed(*words: object, **variables: str) -> tuple[float, str]:
    """The wall time and output of a command that must succeed."""
    environment = (
        os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"} | variables
    )
    began = time.perf_counter()
    done = subprocess.run(
        [*map(str, words)], env=environment, capture_output=True, text=True, cwd=ROOT
    )
    if done.returncode:
        sys.exit(f"{words} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began, done.stdout


def peak_private_memory(*words: object) -> tuple[float, float]:
    """A command's wall time, and its most megabytes that no other process can share."""
    began, peak = time.perf_counter(), 0
    job = subprocess.Popen([*map(str, words)], stdout=subprocess.DEVNULL, cwd=ROOT)
    while job.poll() is None:
        private = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{job.pid}/status").read_text())
        peak = max([peak, *map(int, private)])
        time.sleep(0.02)
    if job.returncode:
        sys.exit(f"{words} failed.")
    return time.perf_counter() - began, peak / 1e3


def netlib_run(*options: object, launcher: Sequence[object] = LAUNCH, **variables: str) -> Timed:
    """One whole training command from a cold cache."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = ("--out", f"{scratch}/run", "--cache-dir", f"{scratch}/cache")
        seconds, _ = timed(*launcher, *options, *folders, **variables)
        result = json.loads(Path(scratch, "run/result.json").read_bytes())
        return Timed(seconds, result, read_history(Path(scratch, "run/metrics.jsonl")))


def training_speed(history: Sequence[Point]) -> float:
    """Images per second over all training steps: each point's speed, weighed by its steps."""
    points: list[Any] = [point for point in history if point.get("images_per_second")]
    steps = [b - a for a, b in pairwise([0, *(point["step"] for point in points)])]
    return statistics.harmonic_mean([point["images_per_second"] for point in points], steps)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
