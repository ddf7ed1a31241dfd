"""Kill training at random moments and check that the final weights never change.

python -m benchmarks.faults
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from safetensors.numpy import load_file

from benchmarks.commands import ROOT
from netlib.runs.history import read_history

STEPS_PER_EPOCH, EPOCHS = 8, 12
# Dropout, batch norm and augmentation; a save after every step; a long validation.
OPTIONS = (
    f"--model cnn4 --data digits --image-size 16 --epochs {EPOCHS} --batch-size 90 "
    "--val-fraction 0.5 --rotate 10 --shift 0.1 --jitter 0.2 --mixup 0.2 --ema 0.9 "
    "--optimizer adamw --log-every 3 --checkpoint-minutes 0 --no-report --wandb disabled"
).split()
MOMENTS = ("any time", "a save", "validation", "start-up")


@dataclass
class Report:
    identical: int = 0
    moments: Counter[str] = field(default_factory=Counter)

    @property
    def kills(self) -> int:
        return self.moments.total()


def fault_run(scratch: Path, ranks: int, trials: int, kills: int, seed: int) -> Report:
    """Run `trials` jobs, each killed `kills` times, against one that is left alone."""
    chance, report = random.Random(seed), Report()
    unbroken = scratch / f"unbroken-{ranks}"
    _finish(unbroken, ranks)
    for trial in range(trials):
        folder = scratch / f"trial-{ranks}-{trial}"
        for _ in range(kills):
            moment = chance.choices(MOMENTS, (4, 2, 2, 1))[0]
            number = chance.choice((signal.SIGKILL, signal.SIGTERM))
            if _kill(folder, ranks, moment, number, chance):
                report.moments[f"{number.name} during {moment}"] += 1
        _finish(folder, ranks)
        report.identical += _outcome(folder) == _outcome(unbroken)
    return report


def _start(folder: Path, ranks: int) -> psutil.Popen:
    launcher = (
        [sys.executable, ROOT / "train.py"]
        if ranks == 1
        else [ROOT / "launch/processes.sh", str(ranks)]
    )
    return psutil.Popen(
        [*map(str, (*launcher, *OPTIONS, "--out", folder, "--cache-dir", folder.parent / "cache"))],
        env=os.environ | {"OMP_NUM_THREADS": "1", "ACCELERATE_USE_CPU": "true"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def _finish(folder: Path, ranks: int) -> None:
    job = _start(folder, ranks)
    output = job.communicate()[0]
    if job.returncode:
        raise RuntimeError(output.decode())


def _kill(folder: Path, ranks: int, moment: str, number: int, chance: random.Random) -> bool:
    """Signal one rank of a new attempt. False if the job ended first."""
    first = _saved_step(folder)
    target = first + chance.randint(1, STEPS_PER_EPOCH)
    job = _start(folder, ranks)

    def arrived() -> bool:
        if moment == "start-up":
            return ranks == 1 or len(job.children()) >= ranks
        step = _saved_step(folder)
        if moment == "a save":
            return step >= target and any(folder.glob("checkpoints/.*"))
        # Validation follows the save of an epoch's last step.
        return step >= target and (moment != "validation" or step % STEPS_PER_EPOCH == 0)

    while job.poll() is None and not arrived():
        time.sleep(0.001)
    time.sleep(chance.uniform(0, {"start-up": 2.0, "a save": 0.0}.get(moment, 0.02)))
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
    parser.add_argument("--trials", type=int, default=5, help="for each process count")
    parser.add_argument("--kills", type=int, default=5, help="in each trial")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for ranks in (1, 2):
            report = fault_run(
                Path(scratch), ranks, options.trials, options.kills, options.seed + ranks
            )
            print(
                f"{ranks} rank(s): {report.kills} kills; {report.identical} of {options.trials} "
                f"jobs equal the unbroken one bit for bit. {dict(sorted(report.moments.items()))}",
                flush=True,
            )
            failed |= report.identical < options.trials
    sys.exit(failed)


if __name__ == "__main__":
    main()
