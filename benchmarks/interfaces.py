"""Every command and `netlib.fit`, whole, on a small input and on a large one.

python -m benchmarks.interfaces
"""

import json
import shlex
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import BIN, print_header, print_row, timed
from benchmarks.scale import generate, link, photos

FIT = "python -c 'import netlib, sys; netlib.fit(sys.argv[1], \"resnet18\", {})'"
FROZEN = "--model resnet18 --pretrained --freeze"
# Each column shares one cache, in this order. @ stands for its scratch folder.
STEPS = {
    f"`netlib-train {FROZEN}`": f"netlib-train --data @/data {FROZEN} --out @/run",
    "The same, already finished": f"netlib-train --data @/data {FROZEN} --out @/run",
    "Another seed, from cached features": (
        f"netlib-train --data @/data {FROZEN} --seed 1 --out @/other"
    ),
    "The same through `netlib.fit`": (
        FIT.format("pretrained=True, freeze=True, seed=2, out=sys.argv[2]") + " @/data @/fit"
    ),
    "`netlib predict RUN`": "netlib predict @/run @/data --csv @/labels.csv",
    "`netlib evaluate`": "netlib evaluate @/run --data @/data",
    "`netlib export --onnx`": "netlib export @/run --onnx @/model.onnx",
    "`netlib export --onnx --int8`": "netlib export @/run --onnx @/8.onnx --int8 --accept-loss",
    "`netlib export --timm`": "netlib export @/run --timm @/timm",
    "`netlib predict model.onnx`": "netlib predict @/model.onnx @/data --csv @/labels.csv",
    "`netlib audit`": "netlib audit @/data --out @/audit",
    "`netlib compare`": "netlib compare @/run @/other @/fit --plot @/plot.svg",
    "`netlib cache`": "netlib cache",
    "`netlib-train --help`": "netlib-train --help",
}


def seconds(line: str, scratch: Path) -> str:
    program, *words = (word.replace("@", str(scratch)) for word in shlex.split(line))
    path = sys.executable if program == "python" else BIN / program
    return f"{timed(path, *words, NETLIB_CACHE_DIR=str(scratch / 'cache'))[0]:.1f} s"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        link(photos()[::10], small / "data")
        link(photos(), large / "data")
        print_header("Command", "200 photos", "2,000 photos")
        for name, line in STEPS.items():
            print_row(name, seconds(line, small), seconds(line, large))

        link(sorted({*photos()} - {*photos()[::10]}), small / "rest")
        generate(small / "many", 4000, 200)
        print_header("Command", "Time")
        for line in (
            "accelerate launch train.py --data @/data --out @/default",
            "netlib evaluate @/default --data @/rest --json @/scores.json",
            "netlib-train --data @/data --model timm/mobilenetv3_small_100 --epochs 3 --out @/a",
            "netlib-train --data @/many --model fastnet --epochs 3 --out @/b",
        ):
            print_row(f"`{line.replace('@/', '')}`", seconds(line, small))
        accuracy = json.loads((small / "scores.json").read_bytes())["accuracy"]
        print(f"\nThe default model of 200 photos scores {accuracy:.2%} on the other 1,800.")


if __name__ == "__main__":
    main()
