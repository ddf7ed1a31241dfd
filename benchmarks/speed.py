"""netlib against its peers: whole commands from a cold cache, side by side.

python -m benchmarks.speed [JOB ...]     on a CPU, or on CUDA where there is one
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.commands import LAUNCH, TRAIN, netlib_run, print_header, print_row, timed
from netlib.base.observer import SILENT
from netlib.config.settings import Settings, cache_folder, data_folder
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.sources.reading import Reading
from netlib.data.sources.recognise import index_of
from netlib.data.split import SPLITS, SplitRule, assign_splits
from netlib.runtime.hardware import best_device, device_name

LONG_PEER_SECONDS = 150  # a slower peer gets one seed


@dataclass(frozen=True)
class Race:
    data: str
    ours: str
    peers: tuple[str, ...]
    goal: float = 0  # test accuracy, in percent
    bare: bool = False  # netlib also runs without the launcher


def _on_gpu(data: str, model: str, size: int, batch: int, epochs: int) -> Race:
    return Race(
        data,
        f"--model {model} --image-size {size} --batch-size {batch} --epochs {epochs}",
        (f"timm --model {model} --size {size} --batch {batch} --epochs {epochs}",),
    )


RACES = {
    "main": Race(
        "coil20",
        "--model resnet50",
        (
            "timm --model resnet50 --size 64 --batch 32 --epochs 4",
            "timm --model resnet50 --size 32 --batch 64 --epochs 4",
            "plain --model resnet50 --size 128 --batch 32 --epochs 30 --lr 1e-3 --target 0.993",
        ),
        goal=99.3,
        bare=True,
    ),
    "lenet": Race(
        "fashion-mnist",
        "--model lenet-bn --epochs 1",
        ("plain --model lenet-bn --size 28 --batch 256 --epochs 10 --lr 0.01 --target 0.877",),
        goal=87.7,
    ),
    "fastnet": Race(
        "fashion-mnist",
        "--model fastnet --epochs 2",
        ("timm --model resnet18 --size 28 --batch 256 --epochs 4 --lr 4e-3 --crop 1",),
        goal=93,
    ),
    "frozen": Race(
        "dogs-vs-cats",
        "--model resnet18 --pretrained --freeze",
        ("fastai --model resnet18 --size 224 --batch 64 --epochs 1",),
        goal=98,
    ),
    "gpu-lenet": _on_gpu("fashion-mnist", "lenet-bn", 28, 256, 5),
    "gpu-cnn4": _on_gpu("dogs-vs-cats", "cnn4", 128, 64, 20),
    "gpu-resnet": _on_gpu("coil20", "resnet50", 128, 64, 10),
}


def peer_folder(data: str, seed: int, scratch: Path) -> Path:
    """netlib's split for this seed, as the folders that the peers read. Not part of their time."""
    index = index_of(data, data_folder(""), cache_folder(""), Reading(), SILENT)
    folder = scratch / f"{data}-{0 if 'test' in index.splits else seed}"
    if folder.exists():
        return folder
    shares = asdict(Settings()) | CATALOGUE[data].split
    rule = SplitRule(seed, shares["val_fraction"], shares["test_fraction"])
    splits, _ = assign_splits(index.columns, np.arange(len(index.entries)), rule)
    for row, (entry, split) in enumerate(zip(index.entries, splits, strict=True)):
        target = folder / SPLITS[split] / entry.label.replace("/", "-") / Path(entry.name).name
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(picture := index.pictures.picture(entry.name), np.ndarray):
            Image.fromarray(picture).save(f"{target}.png")
        else:
            target.symlink_to(index.path(row))
    for packed in index.root.glob("*-ubyte.gz"):  # the plain script uses torchvision's dataset
        (folder / "FashionMNIST/raw").mkdir(parents=True, exist_ok=True)
        (folder / "FashionMNIST/raw" / packed.stem).write_bytes(
            gzip.decompress(packed.read_bytes())
        )
    return folder


def races(entries: Iterable[Race], seeds: int) -> None:
    print_header("Data", "Command", "Accuracy by seed", "Images/s", "Median time", "Times netlib's")
    with tempfile.TemporaryDirectory() as scratch:
        for entry in entries:
            _race(entry, seeds, Path(scratch))


def _race(entry: Race, seeds: int, scratch: Path) -> None:
    times: dict[str, list[float]] = defaultdict(list)
    scores: dict[str, list[float]] = defaultdict(list)
    speeds: dict[str, list[float]] = defaultdict(list)
    ours = f"accelerate launch train.py {entry.ours}"
    starts: dict[str, tuple[object, ...]] = {ours: LAUNCH}
    if entry.bare:
        starts[f"netlib-train {entry.ours}"] = (TRAIN,)
    for seed in range(seeds):
        figures, options = {}, ["--data", entry.data, *entry.ours.split(), "--seed", str(seed)]
        for name, start in starts.items():
            run = netlib_run(*options, launcher=start)
            reported = {"accuracy": run.result["test_accuracy"], "speed": run.speed}
            figures[name] = run.seconds, reported
        folder = peer_folder(entry.data, seed, scratch)
        for peer in entry.peers:
            if any(seconds > LONG_PEER_SECONDS for seconds in times.get(peer, ())):
                continue
            name, *options = peer.split()
            seconds, output = timed(
                sys.executable, "-m", "benchmarks.peers", name, folder, *options, "--seed", seed
            )
            figures[peer] = (seconds, json.loads(output.splitlines()[-1]))
        for name, (seconds, reported) in figures.items():
            print(f"seed {seed}, {name}: {seconds:.1f} s, {reported}", file=sys.stderr)
            times[name].append(seconds)
            scores[name].append(100 * reported["accuracy"])
            speeds[name].append(reported.get("speed", 0))
    for name, durations in times.items():
        missed = statistics.median(scores[name]) < entry.goal
        print_row(
            entry.data,
            f"`{name}`",
            ", ".join(f"{score:.2f}" for score in scores[name]) + " (short of the goal)" * missed,
            f"{statistics.median(speeds[name]):,.0f}" if any(speeds[name]) else "",
            f"{statistics.median(durations):.1f} s",
            f"{statistics.median(durations) / statistics.median(times[ours]):.2f}",
        )


def main() -> None:
    device = best_device()
    usual = [name for name in RACES if name.startswith("gpu") == (device.type == "cuda")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=usual, metavar="JOB", help=", ".join(RACES))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(RACES):
        parser.error(f"unknown job {unknown.pop()}")
    print(f"{device_name(device)}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    races((RACES[name] for name in options.jobs), options.seeds)


if __name__ == "__main__":
    main()
