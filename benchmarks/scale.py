"""The user's own data, small and large: cache builds and memory.

python -m benchmarks.scale [PART ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import TRAIN, peak_private_memory, print_header, print_row
from netlib.base.observer import SILENT
from netlib.base.parallel import usable_cores
from netlib.config.settings import data_folder
from netlib.data.cache import cached_images
from netlib.data.decode import Shape
from netlib.data.sources.reading import Reading
from netlib.data.sources.recognise import index_of


def photos() -> list[Path]:
    return sorted((data_folder("") / "dogs-vs-cats").rglob("*.jpg"))


def link(chosen: list[Path], folder: Path) -> None:
    """Some of the photos, in a folder for each class."""
    for photo in chosen:
        (folder / photo.name[:3]).mkdir(parents=True, exist_ok=True)
        (folder / photo.name[:3] / photo.name).symlink_to(photo)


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


PARTS = {"growth": growth, "decoding": decoding}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default, both")
    for part in parser.parse_args().parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))


if __name__ == "__main__":
    main()
