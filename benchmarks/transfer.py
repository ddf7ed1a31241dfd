"""Pretrained networks by default: four families against their own probes, and harder cases.

python -m benchmarks.transfer [PART ...]

NETLIB_DATA_DIR holds suite/eurosat and exports/.
"""

import argparse

from benchmarks.commands import BIN, netlib_run, print_header, print_row
from netlib.config.settings import data_folder
from netlib.tasks.known import TASKS

FAMILIES = (
    "resnet18",
    "timm/convnext_tiny.fb_in22k",
    "timm/vit_small_patch16_224.augreg_in21k",
    "timm/vit_small_patch14_dinov2.lvd142m",
)
EXPORTS = (
    ("coffee-leaves", "predominant_stress"),
    ("coffee-leaves", "miner,rust,phoma,cercospora"),
    ("nails", ""),
)
TRAIN = [BIN / "netlib-train"]


def families() -> None:
    print_header("Model", "Probe, val", "Tuned, val", "Tuned, test", "Time", "Chosen")
    for model in FAMILIES:
        data = data_folder("") / "suite/eurosat"
        run = netlib_run("--data", data, "--model", model, "--pretrained", launcher=TRAIN)
        scores = (
            run.history[0]["val/accuracy"] or 0,
            *(run.result[f"{s}_accuracy"] for s in ("val", "test")),
        )
        chosen = run.result["strategy"]["chosen"]
        print_row(f"`{model}`", *(f"{100 * s:.1f}" for s in scores), f"{run.seconds:.0f} s", chosen)


def exports() -> None:
    """With no option that the data does not call for. Multi-label data is scored by its mAP."""
    print_header("Data", "Label columns", "Val", "Test", "95% interval", "Time", "Chosen")
    for name, columns in EXPORTS:
        data = data_folder("") / "exports" / name
        run = netlib_run("--data", data, "--label-column", columns, launcher=TRAIN)
        result = run.result
        measure = TASKS[result["task"]].measure
        print_row(
            name,
            columns,
            *(f"{100 * result[f'{split}_{measure}']:.2f}" for split in ("val", "test")),
            "{:.1%} to {:.1%}".format(*result.get("map_interval", result["test_interval"])),
            f"{run.seconds:.0f} s",
            result["strategy"]["chosen"],
        )


PARTS = {"families": families, "exports": exports}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS)
    )
    for part in parser.parse_args().parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
