"""With only --data: each effort beside a fine-tuning script, on four kinds of users' data.

python -m benchmarks.suite [EFFORT ...]

NETLIB_DATA_DIR holds suite/, with train/, val/ and test/ for each dataset.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict

import huggingface_hub

from benchmarks.commands import BIN, netlib_run, print_header, print_row, timed
from netlib.config.settings import data_folder
from netlib.config.transfer import BACKBONE, EFFORTS

# Whether the reference may mirror the images. netlib is told nothing.
DATASETS = {"flowers": True, "eurosat": True, "coffee-symptoms": True, "gtsrb": False}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("efforts", nargs="*", default=list(EFFORTS), metavar="EFFORT")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    huggingface_hub.hf_hub_download(BACKBONE, "model.safetensors")  # outside everyone's time
    figures: dict[str, list[tuple[float, float]]] = defaultdict(list)
    memory: dict[str, float] = defaultdict(float)
    for name, mirrored in DATASETS.items():
        folder, seed = data_folder("") / "suite" / name, ("--seed", options.seed)
        flip = "--flip" if mirrored else "--no-flip"
        seconds, output = timed(sys.executable, "-m", "benchmarks.reference", folder, flip, *seed)
        figures["The reference"].append((json.loads(output)["accuracy"], seconds))
        for effort in options.efforts:
            words = ("--data", folder, "--effort", effort, *seed)
            run = netlib_run(*words, launcher=[BIN / "netlib-train"])
            figures[effort].append((run.result["test_accuracy"], run.seconds))
            memory[effort] = max(memory[effort], run.result["peak_memory_gb"])
            chosen = {key: run.result[key] for key in ("best_epoch", "val_accuracy", "views")}
            print(name, effort, chosen, run.result["strategy"]["chosen"], file=sys.stderr)

    print_header("Trainer", *DATASETS, "Mean", "Time", "Of the reference's", "Memory")
    totals = {trainer: sum(seconds for _, seconds in runs) for trainer, runs in figures.items()}
    for trainer, runs in figures.items():
        print_row(
            trainer,
            *(f"{100 * accuracy:.1f} in {seconds:.0f} s" for accuracy, seconds in runs),
            f"{100 * statistics.mean(accuracy for accuracy, _ in runs):.2f}",
            f"{totals[trainer]:.0f} s",
            f"{totals[trainer] / totals['The reference']:.2f}",
            f"{memory[trainer]:.1f} GB" if trainer in memory else "",
        )


if __name__ == "__main__":
    main()
