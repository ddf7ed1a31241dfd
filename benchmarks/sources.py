"""Each source to its first batch, at two sizes, and Hugging Face datasets on the same Parquet.

python -m benchmarks.sources

A time is for a whole process, from its start until it holds one batch of floats.
"""

import argparse
import io
import json
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

COUNTS, CLASSES = (2000, 20_000), 10
STORED, SIZE, BATCH, SHARD = 96, 64, 64, 5000

Images = list[tuple[bytes, int]]  # JPEG files, with their classes


def generated(count: int) -> Images:
    random, images = np.random.default_rng(0), []
    for number in range(count):
        blots = Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8))
        blots.resize((STORED, STORED)).save(file := io.BytesIO(), "JPEG")
        images.append((file.getvalue(), number % CLASSES))
    return images


def _files(root: Path, images: Images, folder: Callable[[int], str]) -> None:
    for number, (content, label) in enumerate(images):
        (root / folder(label)).mkdir(exist_ok=True)
        (root / folder(label) / f"{number}.jpg").write_bytes(content)


def folders(root: Path, images: Images) -> None:
    _files(root, images, str)


def _listed(root: Path, images: Images) -> Any:
    import pandas

    _files(root, images, lambda _: "images")
    names = [f"images/{number}.jpg" for number in range(len(images))]
    return pandas.DataFrame({"file_name": names, "label": [label for _, label in images]})


def table(root: Path, images: Images) -> None:
    _listed(root, images).to_csv(root / "labels.csv", index_label="id")


def workbook(root: Path, images: Images) -> None:
    _listed(root, images)[["label"]].to_excel(root / "labels.xlsx", index_label="id")


def jsonl(root: Path, images: Images) -> None:
    _listed(root, images).to_json(root / "metadata.jsonl", orient="records", lines=True)


def parquet(root: Path, images: Images) -> None:
    import pyarrow.parquet

    features = {
        "image": {"_type": "Image"},
        "label": {"_type": "ClassLabel", "names": [*"abcdefghij"]},
    }
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    for first in range(0, len(images), SHARD):
        part = images[first : first + SHARD]
        rows = [
            {"image": {"bytes": content, "path": ""}, "label": label} for content, label in part
        ]
        whole = pyarrow.Table.from_pylist(rows).replace_schema_metadata(described)
        pyarrow.parquet.write_table(whole, root / f"train-{first:05}.parquet", row_group_size=100)


def shards(root: Path, images: Images) -> None:
    for first in range(0, len(images), SHARD):
        with tarfile.open(root / f"train-{first:05}.tar", "w") as tar:
            for number, (content, label) in enumerate(images[first : first + SHARD], first):
                for kind, payload in (("jpg", content), ("cls", b"%d" % label)):
                    member = tarfile.TarInfo(f"{number}.{kind}")
                    member.size = len(payload)
                    tar.addfile(member, io.BytesIO(payload))


def npz(root: Path, images: Images) -> None:
    pixels = np.stack(
        [np.array(Image.open(io.BytesIO(content)).resize((SIZE, SIZE))) for content, _ in images]
    )
    np.savez(root / "set.npz", train_images=pixels, train_labels=[label for _, label in images])


def netlib_batch(data: str, cache: Path) -> None:
    import torch

    from netlib.base.observer import SILENT
    from netlib.base.parallel import usable_cores
    from netlib.data.cache import cached_images
    from netlib.data.dataset import split_dataset
    from netlib.data.decode import Shape
    from netlib.data.feed import Feed
    from netlib.data.order import Order
    from netlib.data.sources.reading import Reading
    from netlib.data.sources.recognise import index_of
    from netlib.data.split import SplitRule

    index = index_of(data, cache, cache, Reading(), SILENT)
    images = cached_images(index, Shape(SIZE), cache, usable_cores(), SILENT)
    dataset = split_dataset(images, SplitRule(0, 0.1, 0.1), SILENT)
    Feed(images.pixels, torch.device("cpu")).read(Order(dataset.rows["train"], BATCH, 0).rows(0))


def datasets_batch(data: str, cache: Path, whole_epoch: bool) -> None:
    import datasets
    import torch

    def collate(rows: list[dict[str, Any]]) -> torch.Tensor:
        square = [row["image"].resize((SIZE, SIZE), Image.Resampling.BILINEAR) for row in rows]
        return torch.from_numpy(np.stack(square)).permute(0, 3, 1, 2) / 255

    dataset = datasets.load_dataset(data, split="train", cache_dir=str(cache))
    for _ in torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, collate_fn=collate):
        if not whole_epoch:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", nargs=3, help="time one side, in a process of its own")
    if side := parser.parse_args().side:
        name, data, cache = side
        if name == "netlib":
            return netlib_batch(data, Path(cache))
        return datasets_batch(data, Path(cache), name == "epoch")
    from benchmarks.commands import print_header, print_row, timed

    def seconds(side: str, data: Path, cache: Path) -> list[str]:
        words = (sys.executable, "-m", __spec__.name, "--side", side, data, cache)
        return [f"{timed(*words, HF_HUB_OFFLINE='1')[0]:.1f} s" for _ in ("cold", "warm")]

    print_header("Source", *(f"{count:,}, {kind}" for count in COUNTS for kind in ("cold", "warm")))
    images = generated(max(COUNTS))
    for write in (folders, table, workbook, jsonl, shards, npz, parquet):
        with tempfile.TemporaryDirectory() as scratch:
            roots = [Path(scratch, str(count)) for count in COUNTS]
            for root, count in zip(roots, COUNTS, strict=True):
                root.mkdir()
                write(root, images[:count])
            sides = {"netlib": write.__name__}
            if write is parquet:
                sides |= {"datasets": "parquet, by `datasets`", "epoch": "the same, one epoch"}
            for side, title in sides.items():
                times = (seconds(side, root, root.with_suffix(f".{side}")) for root in roots)
                print_row(title, *(text for pair in times for text in pair))


if __name__ == "__main__":
    main()
