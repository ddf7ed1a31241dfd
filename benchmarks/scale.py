"""The user's own data, small and large: cache builds, memory, and every command's time.

python -m benchmarks.scale [PART ...]
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import BIN, LAUNCH, peak_private_memory, print_header, print_row, timed
from netlib.base.observer import SILENT
from netlib.base.parallel import usable_cores
from netlib.config.settings import data_folder
from netlib.data.cache import cached_images
from netlib.data.decode import Shape
from netlib.data.sources.reading import Reading
from netlib.data.sources.recognise import index_of
from netlib.runtime.process import tune_process

NETLIB, TRAIN = BIN / "netlib", BIN / "netlib-train"


def photos() -> list[Path]:
    return sorted((data_folder("") / "dogs-vs-cats").rglob("*.jpg"))


def generate(folder: Path, count: int, classes: int) -> Path:
    """Noisy 32 px copies of one pattern per class."""
    random = np.random.default_rng(0)
    patterns = random.integers(0, 60, (classes, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    for number in range(count):
        label = number % classes
        (folder / f"class {label}").mkdir(parents=True, exist_ok=True)
        pixels = patterns[label] + random.integers(0, 196, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"class {label}/{number}.jpg")
    return folder


def growth(scratch: Path) -> None:
    print_header("Images", "Cold: one epoch, whole command", "Cache on disk", "Peak private memory")
    for count in (20_000, 200_000):
        data, cache = generate(scratch / str(count), count, 10), scratch / f"cache-{count}"
        options = ["--data", data, "--model", "lenet-relu", "--epochs", "1", "--wandb", "disabled"]
        options += ["--out", scratch / f"run-{count}", "--cache-dir", cache]
        seconds, megabytes = peak_private_memory(TRAIN, *options)
        stored = sum(path.stat().st_size for path in cache.rglob("*"))
        print_row(
            f"{count:,}",
            f"{seconds:.1f} s",
            f"{stored / 1e6:.0f} MB",
            f"{megabytes:.0f} MB",
        )


def decoding(scratch: Path) -> None:
    (scratch / "large").mkdir()
    for number, photo in enumerate(photos()[::40]):
        Image.open(photo).resize((4000, 3000)).save(
            scratch / f"large/{photo.name[:3]}.{number}.jpg", quality=92
        )
    print_header("Index and cache at 224 px", "Cold", "Images/s", "Warm")
    for name, folder in (
        ("The 2,000 photos", photos()[0].parent),
        ("50 photos of 12 megapixels", scratch / "large"),
    ):
        seconds = []
        for _ in ("cold", "warm"):
            began = time.perf_counter()
            index = index_of(str(folder), folder, folder, Reading(), SILENT)
            cached_images(index, Shape(224), scratch / "cache", usable_cores(), SILENT)
            seconds.append(time.perf_counter() - began)
        print_row(
            name,
            f"{seconds[0]:.2f} s",
            f"{len(index.entries) / seconds[0]:,.0f}",
            f"{seconds[1]:.2f} s",
        )


def commands(scratch: Path) -> None:
    """100 cats and 100 dogs with no other option, scored on the other photos."""
    for number, photo in enumerate(photos()):
        folder = scratch / ("few" if number % 10 == 0 else "rest") / photo.name[:3]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / photo.name).symlink_to(photo)
    many = generate(scratch / "many", 4000, 200)
    run, frozen, scores = scratch / "run", scratch / "frozen", scratch / "scores.json"
    few = ("--data", scratch / "few")
    resnet18 = (*few, "--model", "resnet18", "--pretrained", "--freeze")
    timm = ("--model", "timm/mobilenetv3_small_100", "--epochs", 3)
    steps: dict[str, tuple[object, ...]] = {
        "`netlib-train --help`": (TRAIN, "--help"),
        "`accelerate launch train.py --data` 200 photos": (*LAUNCH, *few, "--out", run),
        "`netlib evaluate` on the other 1,800": (
            NETLIB,
            "evaluate",
            run,
            "--data",
            scratch / "rest",
            "--json",
            scores,
        ),
        "`netlib-train`, frozen `resnet18`, 200 photos": (TRAIN, *resnet18, "--out", frozen),
        "The same, finished": (TRAIN, *resnet18, "--out", frozen),
        "Another seed, from cached features": (
            TRAIN,
            *resnet18,
            "--seed",
            1,
            "--out",
            scratch / "seed",
        ),
        "`netlib-train`, `timm/mobilenetv3_small_100`, 200 photos, 3 epochs": (
            TRAIN,
            *few,
            *timm,
            "--out",
            scratch / "timm",
        ),
        "`netlib-train`, `fastnet`, 4,000 images of 200 classes, 3 epochs": (
            *(
                TRAIN,
                "--data",
                many,
                "--model",
                "fastnet",
                "--epochs",
                3,
                "--out",
                scratch / "wide",
            ),
        ),
        "`netlib predict`, one photo": (NETLIB, "predict", frozen, photos()[0]),
        "`netlib export`": (NETLIB, "export", frozen, "--onnx", scratch / "model.onnx"),
        "`netlib compare`": (NETLIB, "compare", run, frozen, "--plot", scratch / "plot.svg"),
        "`netlib predict`, 2,000 photos, `resnet18`": (
            NETLIB,
            "predict",
            frozen,
            photos()[0].parent,
            "--csv",
            scratch / "p.csv",
        ),
    }
    print_header("Command", "Time")
    for name, words in steps.items():
        seconds, _ = timed(*words, NETLIB_CACHE_DIR=str(scratch / "cache"))
        print_row(name, f"{seconds:.1f} s")
    print(f"\nAccuracy on the other 1,800: {json.loads(scores.read_bytes())['accuracy']:.2%}")
    bare = float(timed(sys.executable, "-m", __spec__.name, "--bare", frozen)[1])
    print(f"predict: {len(photos()) / seconds:.0f} images/s in all; bare forward pass: {bare:.0f}")


def bare_forward(run: Path) -> float:
    """Images per second of the saved model on a ready batch, tuned as netlib tunes a process."""
    tune_process(usable_cores())
    import torch

    from benchmarks.throughput import images_per_second
    from netlib.inference.trained import open_model
    from netlib.runtime.hardware import DTYPES, autocast

    model = open_model(run)
    model = model.for_inference(DTYPES[model.spec.precision], torch.device("cpu"))
    images = torch.rand(16, 3, model.spec.image_size, model.spec.image_size)
    with torch.no_grad(), autocast(images.device, model.spec.precision):
        return images_per_second(len(model(images)) for _ in itertools.count())


PARTS = {"growth": growth, "decoding": decoding, "commands": commands}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--bare", type=Path, metavar="RUN", help="time only a model's forward pass")
    options = parser.parse_args()
    if options.bare:
        print(bare_forward(options.bare))
        return
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))


if __name__ == "__main__":
    main()
