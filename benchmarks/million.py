"""The wait for the first step with a million files, beside that with 2,000.

python -m benchmarks.million [FOLDER]     a FOLDER keeps the files and the cache for another time

It needs 6 GB of disk, and a quarter of an hour to write and decode the files.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import peak_private_memory, print_header, print_row

SIZES, REPEATS = {"2k": 2000, "1m": 1_000_000}, 3
TO_THE_FIRST_STEP = """
import os
from netlib.train import main
from netlib.training.learner import Learner
Learner.step = lambda *_: os._exit(0)
main()
"""


def generate(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / f"class {number % 10}" / f"{number:08}.pgm"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P5 12 12 255 " + random.bytes(144))


def first_step(data: Path, cache: Path, seed: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as out:
        options = ["--data", data, "--cache-dir", cache, "--out", out, "--seed", seed]
        options += ["--model", "lenet-relu", "--wandb", "disabled"]
        return peak_private_memory(sys.executable, "-c", TO_THE_FIRST_STEP, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    print_header("Files", "First step, warm", "Peak private memory")
    with tempfile.TemporaryDirectory() as scratch:
        root = parser.parse_args().folder or Path(scratch)
        for name, count in SIZES.items():
            if not (root / name).exists():
                generate(root / name, count)
            _, *warm = (first_step(root / name, root / "cache", s) for s in range(1 + REPEATS))
            seconds, megabytes = map(statistics.median, zip(*warm, strict=True))
            print_row(f"{count:,}", f"{seconds:.1f} s", f"{megabytes:.0f} MB")


if __name__ == "__main__":
    main()
