"""Exported models: their agreement with `predict`, int8 on the suite, and their speed.

python -m benchmarks.shipping [PART ...]

NETLIB_DATA_DIR holds dogs-vs-cats/ and suite/.
"""

import argparse
import csv
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import NETLIB, TRAIN, print_header, print_row, timed
from benchmarks.scale import link, photos
from benchmarks.suite import DATASETS
from netlib.config.settings import data_folder
from netlib.export.onnx import onnxruntime

COMPARED, REPEATS = 300, 5


def suite(scratch: Path) -> None:
    """The default model, tuned quickly. The graph gets pictures at sizes of their own."""
    print_header("Data", "Same label", "Size", "int8", "Val", "int8", "Images/s", "int8")
    for name in DATASETS:
        data, run = data_folder("") / "suite" / name, scratch / name
        timed(TRAIN, "--data", data, "--effort", "quick", "--out", run)
        timed(NETLIB, "export", run, "--onnx", graph := run / "model.onnx")
        _, output = timed(
            NETLIB, "export", run, "--onnx", run / "8.onnx", "--int8", "--accept-loss"
        )
        rows = (line.replace(" MB", "").split()[1:] for line in output.splitlines()[-3:-1])
        pairs = (cell for pair in zip(*rows, strict=True) for cell in pair)
        print_row(f"`{name}`", f"{_same_labels(run, graph, data / 'test')} of {COMPARED}", *pairs)


def _same_labels(run: Path, graph: Path, folder: Path) -> int:
    random, mixed = np.random.default_rng(0), run / "mixed"
    mixed.mkdir()
    for number, at in enumerate(
        random.permutation(len(files := sorted(folder.glob("*/*"))))[:COMPARED]
    ):
        image = Image.open(files[at]).convert("RGB")
        width, height = (np.array(image.size) * random.uniform(0.7, 4)).round().astype(int)
        image.resize((width, height)).save(mixed / f"{number}.jpg", quality=92)
    timed(NETLIB, "predict", run, mixed, "--csv", run / "mixed.csv")
    session, same = onnxruntime().InferenceSession(graph), 0
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for row in csv.DictReader((run / "mixed.csv").read_text().splitlines()):
        pixels = np.asarray(Image.open(row["path"]), np.float32).transpose(2, 0, 1)[None] / 255
        same += classes[session.run(None, {"images": pixels})[0].argmax()] == row["label"]
    return same


def speed(scratch: Path) -> None:
    """A frozen ResNet50 at 224 px, as a run, as ONNX, as int8, and in timm's own loop."""
    link(photos()[::10], scratch / "few")
    run, graph, small, for_timm = (scratch / name for name in ("run", "a.onnx", "8.onnx", "timm"))
    frozen = ("--model", "resnet50", "--pretrained", "--freeze")
    timed(TRAIN, "--data", scratch / "few", *frozen, "--out", run)
    timed(NETLIB, "export", run, "--onnx", graph, "--timm", for_timm)
    timed(NETLIB, "export", run, "--onnx", small, "--int8", "--accept-loss")
    sides: dict[str, tuple[object, ...]] = {
        "timm's loop": (sys.executable, "-m", "benchmarks.timm_inference", for_timm),
        "`netlib predict RUN`": (NETLIB, "predict", run),
        "`netlib predict model.onnx`": (NETLIB, "predict", graph),
        "The same as int8": (NETLIB, "predict", small),
    }
    print_header("Command", "One photo", "2,000 photos", "Images/s", "Right")
    for name, words in sides.items():
        one = statistics.median(timed(*words, photos()[0])[0] for _ in range(REPEATS))
        seconds, output = timed(*words, photos()[0].parent)
        answers = [line.split()[:2] for line in output.splitlines()[-len(photos()) :]]
        right = statistics.mean(Path(path).name.startswith(label) for path, label in answers)
        print_row(
            name,
            f"{one:.2f} s",
            f"{seconds:.1f} s",
            f"{len(answers) / seconds:.0f}",
            f"{right:.2%}",
        )


PARTS = {"suite": suite, "speed": speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default, both")
    for part in parser.parse_args().parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))


if __name__ == "__main__":
    main()
