"""Random-resized crops at 224 px on one core: the compressed store beside timm's loader.

python -m benchmarks.loader

The photos are Dogs vs. Cats', brought to the mean area of ImageNet's. Both sides give batches of
bytes for the card, where netlib also flips. timm reads the files, with no worker process between.
"""

import math
import os
import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data import create_dataset, create_loader

from benchmarks.commands import print_header, print_row
from benchmarks.scale import photos
from netlib.base.observer import SILENT
from netlib.config.large import storage_plan
from netlib.data.augment import Augmentation
from netlib.data.batches import TrainingBatches
from netlib.data.cache import cached_images
from netlib.data.decode import Shape
from netlib.data.feed import Feed
from netlib.data.order import Order
from netlib.data.outline import outline_of
from netlib.data.sources.reading import Reading
from netlib.data.sources.recognise import index_of
from netlib.runtime.process import tune_process

SIZE, BATCH, AREA, QUALITY, REPEATS = 224, 64, 470 * 390, 95, 5
CPU = torch.device("cpu")


def write_photos(root: Path) -> None:
    for photo in photos():
        image = Image.open(photo).convert("RGB")
        share = math.sqrt(AREA / (image.width * image.height))
        (root / photo.name[:3]).mkdir(parents=True, exist_ok=True)
        larger = image.resize((round(share * image.width), round(share * image.height)))
        larger.save(root / photo.name[:3] / photo.name, quality=QUALITY)


def speed(batches: Iterable[torch.Tensor]) -> float:
    began = time.perf_counter()
    return sum(map(len, batches)) / (time.perf_counter() - began)


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    tune_process(1)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        write_photos(root := Path(scratch, "photos"))
        index = index_of(str(root), root, root, Reading(), SILENT)
        stored_size = storage_plan({"image_size": SIZE, "crop": 1}, outline_of(index))[
            "stored_size"
        ]
        images = cached_images(index, Shape(SIZE), Path(scratch), 1, SILENT, stored_size)
        rows = np.arange(len(index.entries))
        order, crops = Order(rows, BATCH, 0), Augmentation(hflip=0.5, crop=0.08)
        ours = TrainingBatches(Feed(images.pixels, CPU), rows, order, crops, SIZE, 0)
        dataset = create_dataset("", str(root))
        options: Any = {"color_jitter": 0.0, "num_workers": 0, "persistent_workers": False}
        theirs = create_loader(dataset, (3, SIZE, SIZE), BATCH, True, device=CPU, **options).loader
        speeds = [
            (
                speed(batch for batch, _ in theirs),
                speed(batch.pieces[0].stored for batch in ours.between(0, order.steps_per_epoch)),
            )
            for _ in range(REPEATS)
        ]
        print_header("Loader", "KB an image", "Images/s")
        sides = {"timm": root, "netlib": images.folder}
        for (name, folder), own in zip(sides.items(), zip(*speeds, strict=True), strict=True):
            size = sum(path.stat().st_size for path in folder.rglob("*")) / len(rows) / 1e3
            print_row(name, f"{size:.0f}", f"{statistics.median(own):,.0f}")


if __name__ == "__main__":
    main()
