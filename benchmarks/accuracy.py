"""The accuracy table: every row's default command, for three seeds.

python -m benchmarks.accuracy [--only REGEX] [--seeds N]
"""

import argparse
import re
import statistics

from benchmarks.commands import netlib_run, print_header, print_row

LONG_RUN_SECONDS = 240  # a longer run gets one seed
ROWS = {  # options: the floor, in percent
    "--data coil20 --model lenet-wide": 99.3,
    "--data coil20 --model alexnet": 99.3,
    "--data coil20 --model vgg16-bn": 99.3,
    "--data coil20 --model resnet50": 100,
    "--data coil20 --model resnet50 --split arc": 97,
    "--data fashion-mnist --model lenet": 89.5,
    "--data fashion-mnist --model lenet-relu": 90.5,
    "--data fashion-mnist --model lenet-bn": 91.5,
    "--data fashion-mnist --model fastnet": 94.5,
    "--data dogs-vs-cats --model cnn4": 79.3,
    "--data dogs-vs-cats --model fastnet": 85,
    "--data dogs-vs-cats --model vgg16 --pretrained --freeze": 98,
    "--data dogs-vs-cats --model resnet50 --pretrained --freeze": 99,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to run")
    parser.add_argument("--seeds", type=int, default=3)
    wanted = parser.parse_args()
    print_header(
        "Options", "Floor", "Median", "95% interval", "Each seed", "Parameters", "Time", "Memory"
    )
    for options, floor in ROWS.items():
        if not re.search(wanted.only, options):
            continue
        runs = [netlib_run(*options.split(), "--seed", 0)]
        if runs[0].seconds < LONG_RUN_SECONDS:
            runs += [
                netlib_run(*options.split(), "--seed", seed) for seed in range(1, wanted.seeds)
            ]
        results = [run.result for run in runs]
        median = sorted(results, key=lambda result: result["test_accuracy"])[len(results) // 2]
        score = round(100 * median["test_accuracy"], 2)
        print_row(
            f"`{options}`",
            floor,
            f"{score:.2f}" + " (missed)" * (score < floor),
            "{:.1f} to {:.1f}".format(*(100 * end for end in median["test_interval"])),
            ", ".join(f"{100 * result['test_accuracy']:.2f}" for result in results),
            f"{median['parameters']:,}",
            f"{statistics.median(run.seconds for run in runs):.0f} s",
            f"{max(result['peak_memory_gb'] for result in results):.1f} GB",
        )


if __name__ == "__main__":
    main()
