"""Kill training at random moments and check that the final weights never change.

python -m benchmarks.faults [scratch] [compressed] [automatic]
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil
from PIL import Image
from safetensors.numpy import load_file

from benchmarks.commands import ROOT
from netlib.runs.history import read_history

STEPS_PER_EPOCH = 8
EVERY_STEP = "--log-every 3 --checkpoint-minutes 0 --no-report --wandb disabled".split()
# Dropout, batch norm and augmentation; a long validation.
FROM_SCRATCH = (
    "--model cnn4 --data digits --image-size 16 --epochs 12 --batch-size 90 --val-fraction 0.5 "
    "--rotate 10 --shift 0.1 --jitter 0.2 --mixup 0.2 --ema 0.9 --optimizer adamw"
).split()
COMPRESSED = [*FROM_SCRATCH, "--crop", "0.5", "--trivial-augment", "0.5"]
AUTOMATIC = "--image-size 32 --epochs 3 --batch-size 12 --val-fraction 0.3".split()
JOBS = ("scratch", "compressed", "automatic")
MOMENTS = ("any time", "a save", "validation", "start-up", "the strategy's choice")


@dataclass
class Report:
    identical: int = 0
    moments: Counter[str] = field(default_factory=Counter)

    @property
    def kills(self) -> int:
        return self.moments.total()


class Attempt(NamedTuple):
    options: Sequence[object]
    folder: Path
    ranks: int


def fault_run(
    scratch: Path, options: Sequence[object], ranks: int, trials: int, kills: int, seed: int
) -> Report:
    """Run `trials` jobs, each killed `kills` times, against one that is left alone."""
    chance, report = random.Random(seed), Report()
    unbroken = Attempt(options, scratch / f"unbroken-{ranks}", ranks)
    _finish(unbroken)
    for trial in range(trials):
        attempt = Attempt(options, scratch / f"trial-{ranks}-{trial}", ranks)
        moments = chance.choices(MOMENTS[:-1], (4, 2, 2, 1), k=kills)
        if "--model" not in options:  # only the first attempt chooses
            moments[0] = MOMENTS[-1]
        for moment in moments:
            number = chance.choice((signal.SIGKILL, signal.SIGTERM))
            if _kill(attempt, moment, number, chance):
                report.moments[f"{number.name} during {moment}"] += 1
        _finish(attempt)
        report.identical += _outcome(attempt.folder) == _outcome(unbroken.folder)
    return report


def some_digits(folder: Path) -> Path:
    """Few enough for a ConvNeXt to take an epoch in STEPS_PER_EPOCH steps."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (pixels, label) in enumerate(zip(digits.images[:150], digits.target, strict=False)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * pixels).astype("uint8")).save(folder / f"{label}/{number}.png")
    return folder


def _start(attempt: Attempt) -> psutil.Popen:
    options, folder, ranks = attempt
    folders = ("--out", folder, "--cache-dir", folder.with_name(f"{folder.name}-cache"))
    launcher = (
        [sys.executable, ROOT / "train.py"]
        if ranks == 1
        else [ROOT / "launch/processes.sh", str(ranks)]
    )
    return psutil.Popen(
        [*map(str, (*launcher, *options, *EVERY_STEP, *folders))],
        env=os.environ | {"OMP_NUM_THREADS": "1", "ACCELERATE_USE_CPU": "true"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def _finish(attempt: Attempt) -> None:
    job = _start(attempt)
    output = job.communicate()[0]
    if job.returncode:
        raise RuntimeError(output.decode())


def _kill(attempt: Attempt, moment: str, number: int, chance: random.Random) -> bool:
    """Signal one rank of a new attempt. False if the job ended first."""
    _, folder, ranks = attempt
    first = _saved_step(folder)
    target = first + chance.randint(1, STEPS_PER_EPOCH)
    job = _start(attempt)

    def arrived() -> bool:
        if moment == "start-up":
            return ranks == 1 or len(job.children()) >= ranks
        if moment == MOMENTS[-1]:  # it follows the decoding
            return any(folder.parent.glob(f"{folder.name}-cache/images/*/state.json"))
        step = _saved_step(folder)
        if moment == "a save":
            return step >= target and any(folder.glob("checkpoints/.*"))
        # Validation follows the save of an epoch's last step.
        return step >= target and (moment != "validation" or step % STEPS_PER_EPOCH == 0)

    while job.poll() is None and not arrived():
        time.sleep(0.001)
    time.sleep(
        chance.uniform(0, {"start-up": 2.0, "a save": 0.0, MOMENTS[-1]: 1.5}.get(moment, 0.02))
    )
    hit = job.poll() is None and not (folder / "result.json").exists()
    if hit:
        with contextlib.suppress(psutil.NoSuchProcess):
            chance.choice([job] if ranks == 1 else job.children()).send_signal(number)
    job.communicate()
    return hit


def _saved_step(folder: Path) -> int:
    return max((int(path.stem[5:]) for path in folder.glob("checkpoints/step-*")), default=0)


def _outcome(folder: Path) -> object:
    weights = {name: a.tobytes() for name, a in load_file(folder / "model.safetensors").items()}
    # The model file holds the best epoch; the last validation loss vouches for the later ones.
    points = [(p["step"], p.get("val/loss")) for p in read_history(folder / "metrics.jsonl")]
    return weights, points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=JOBS, help="by default, all")
    parser.add_argument("--trials", type=int, default=5, help="for each job and process count")
    parser.add_argument("--kills", type=int, default=5, help="in each trial")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    failed = False
    for name, ranks in itertools.product(options.jobs or JOBS, (1, 2)):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            automatic = ["--data", str(some_digits(scratch / "digits")), *AUTOMATIC]
            words = {"scratch": FROM_SCRATCH, "compressed": COMPRESSED, "automatic": automatic}[
                name
            ]
            report = fault_run(
                scratch, words, ranks, options.trials, options.kills, options.seed + ranks
            )
        print(
            f"{name}, {ranks} rank(s): {report.kills} kills; {report.identical} of "
            f"{options.trials} jobs equal the unbroken one bit for bit. "
            f"{dict(sorted(report.moments.items()))}",
            flush=True,
        )
        failed |= report.identical < options.trials
    sys.exit(failed)


if __name__ == "__main__":
    main()
