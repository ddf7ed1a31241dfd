"""All that needs a card, in one command without a network: tests, the main race, a busy step.

python -m benchmarks.gpu FILE [PART ...]     the figures go to FILE

Without a GPU the tests are skipped, and the rest runs at sizes that a CPU can time.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.commands import netlib_run, print_header, print_row, timed
from benchmarks.peers import DEVICE, plain_network
from benchmarks.speed import RACES, races
from netlib.base.parallel import map_ahead, usable_cores
from netlib.runtime.hardware import autocast, device_name, native_precision

ON_GPU = DEVICE.type == "cuda"
SIZE, BATCH, STEPS = (224, 256, 20) if ON_GPU else (64, 16, 6)  # the steps are an epoch's
EPOCHS, WARM_EPOCHS, CLASSES, HELD_OUT = 6, 2, 10, 40


def tests() -> None:
    workers = ("--numprocesses", max(1, usable_cores() // 2))
    _, output = timed(sys.executable, "-m", "pytest", "-q", "-m", "gpu", *workers, "tests/runtime")
    print(f"\n`pytest -m gpu`: {output.splitlines()[-1]}")


def race() -> None:
    main = RACES["main"]
    races([replace(main, peers=tuple(p for p in main.peers if p.startswith("timm")))], seeds=3)


def step() -> None:
    """Whole runs, with loading, augmentation and logging, beside a step that does nothing else."""
    print_header(f"ResNet50, {SIZE} px, batch {BATCH}", "Images/s", "Of the bare step", "Whole run")
    bare = _bare_speed()
    print_row(f"The bare step{', compiled' * ON_GPU}", f"{bare:,.0f}", "", "")
    with tempfile.TemporaryDirectory() as scratch:
        _write_pictures(Path(scratch))
        job = ["--model", "resnet50", "--data", scratch, "--image-size", SIZE, "--hflip", 0.5]
        job += ("--batch-size", BATCH, "--epochs", EPOCHS, "--log-every", STEPS, "--no-report")
        for flag in ("--compile", "--no-compile") if ON_GPU else ("--no-compile",):
            run = netlib_run(*job, flag)
            speeds: list = [point["images_per_second"] for point in run.history if "lr" in point]
            ours = statistics.harmonic_mean(speeds[WARM_EPOCHS:])
            print_row(f"`{flag}`", f"{ours:,.0f}", f"{ours / bare:.0%}", f"{run.seconds:.0f} s")


def _bare_speed() -> float:
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last
    network = plain_network("resnet50", CLASSES, SIZE, 3).to(DEVICE).to(memory_format=layout)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    forward = torch.compile(network, disable=not ON_GPU)
    images = torch.randn(BATCH, 3, SIZE, SIZE, device=DEVICE).contiguous(memory_format=layout)
    labels = torch.randint(CLASSES, (BATCH,), device=DEVICE)

    def seconds(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            with autocast(DEVICE, native_precision(DEVICE)):
                loss = torch.nn.functional.cross_entropy(forward(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - began

    seconds(STEPS)
    steps = (EPOCHS - WARM_EPOCHS) * STEPS
    speed = steps * BATCH / seconds(steps)
    torch.cuda.empty_cache()
    return speed


def _write_pictures(root: Path) -> None:
    splits = ["train"] * (STEPS * BATCH) + ["val", "test"] * HELD_OUT

    def write(number: int) -> None:
        path = root / splits[number] / str(number // 2 % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        blots = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(blots).resize((SIZE, SIZE)).save(path)

    list(map_ahead(write, range(len(splits)), usable_cores()))


PARTS = {part.__name__: part for part in (tests, race, step)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    began = time.perf_counter()
    with options.file.open("w", buffering=1) as file, contextlib.redirect_stdout(file):
        print(f"{device_name(DEVICE)}, {usable_cores()} cores, torch {torch.__version__}")
        for name in options.parts or PARTS:
            PARTS[name]()
        print(f"\nAll this took {time.perf_counter() - began:.0f} s.")
    print(options.file.read_text())


if __name__ == "__main__":
    main()
