"""--lr auto: a few steps at a rising rate, on a model that is then thrown away."""

import math
from typing import NamedTuple

import numpy as np

from netlib.base.errors import UserError
from netlib.runtime.job import Job
from netlib.training.assemble import assemble
from netlib.training.probe import Probe
from netlib.training.setup import Setup

STEPS = 60
LOWEST, HIGHEST = 1e-2, 3e2  # times the recipe's rate
WINDOW = 7  # steps over which the loss is averaged
RUINED = 2  # times the first loss
BACK_OFF = 4  # the loss lags behind the rate, which is already too high where the loss is least


class RangeTest(NamedTuple):
    rates: list[float]
    losses: list[float]  # smoothed
    chosen: float


def range_test(setup: Setup, probe: Probe, job: Job) -> RangeTest:
    learner, batches = assemble(setup, setup.new_model(), job, probe)
    rates = setup.settings.lr * np.geomspace(LOWEST, HIGHEST, STEPS)
    losses: list[float] = []
    for step, batch in enumerate(batches.between(0, STEPS)):
        learner.step(batch, step, rates[step])
        loss = learner.take_tally()[0] / batch.size
        with job.together():
            job.watch.check()
        job.terminal.progress("Finding the rate", step + 1, STEPS)
        if not math.isfinite(loss):
            break
        losses.append(loss)
        if np.mean(losses[-WINDOW:]) > RUINED * np.mean(losses[:WINDOW]):
            break
    job.terminal.end_progress()
    if len(losses) < WINDOW:
        raise UserError("--lr auto found no rate: the loss is not finite even at a very low one.")
    smooth = np.convolve(losses, np.ones(WINDOW) / WINDOW, "valid")
    rates = rates[WINDOW // 2 :][: len(smooth)]
    chosen = float(f"{rates[smooth.argmin()] / BACK_OFF:.2g}")
    return RangeTest(rates.tolist(), smooth.tolist(), chosen)
