"""One pass through a pretrained network, which serves three ends: a head to start from, evidence
for how deep to tune, and the outputs of the stages that then stay frozen."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from netlib.config.transfer import Evidence
from netlib.data.feed import Feed
from netlib.data.order import first_of_each_class
from netlib.inference.scorer import Scorer
from netlib.models.classifier import Classifier
from netlib.runtime.hardware import DTYPES
from netlib.runtime.job import Job
from netlib.tasks.intervals import advantage
from netlib.training.ridge import Ridge, fit_ridge
from netlib.training.setup import Setup
from netlib.training.taps import Taps

SAMPLE, LEAST_PER_CLASS = 2048, 4  # of the training images
MIDDLE = (2, 3)  # stages after which features are taken, and after which a run may freeze
MOST_KEPT_PIXELS = 2**26  # their stages' outputs take about a gigabyte


class FittedHead(NamedTuple):
    weight: Tensor
    bias: Tensor
    val_logits: Tensor
    evidence: Evidence


class Probe:
    """Ask it before `model` has been trained. Nothing is computed until then."""

    def __init__(self, setup: Setup, model: Classifier, job: Job, keep: Sequence[int] = ()) -> None:
        """`keep` are the numbers of frozen stages for which `maps` may be called."""
        self._setup, self._model, self._job = setup, model, job
        train, val = setup.dataset.rows["train"], setup.dataset.rows["val"]
        self._fitted = fitting_sample(train, setup.dataset.kinds, setup.settings.seed)
        self._rows = np.concatenate([self._fitted, val])
        self.can_keep = (len(train) + len(val)) * setup.settings.image_size**2 <= MOST_KEPT_PIXELS
        self._keep = keep if self.can_keep else ()
        self._kept: dict[int, np.ndarray] = {}

    @cached_property
    def head(self) -> FittedHead:
        last = len(self._model.parts()) - 2
        middle = MIDDLE if len(self._model.stages()) > max(MIDDLE) else ()
        outputs = self._pass(self._rows, sorted({*middle, *self._keep, last}), self._keep)
        self._kept = {stages: outputs[stages] for stages in self._keep}
        head = None
        with self._job.together(slow=True):
            if self._job.is_main:
                pooled = [outputs[at] for at in middle]
                pooled = [maps.mean((1, 2)) if maps.ndim == 4 else maps for maps in pooled]
                head = self._fit(outputs[last], np.concatenate(pooled, 1) if middle else None)
        head = self._job.from_main(head)
        assert head is not None
        return head

    def maps(self, stages: int) -> tuple[np.ndarray, np.ndarray]:
        """The training and validation rows, and for each the output of the first `stages`."""
        rest = np.setdiff1d(self._setup.dataset.rows["train"], self._rows)
        # The probe's rows on their own, so that a resumed run computes the very same batches.
        kept = self._kept if stages in self._kept else self._pass(self._rows, [stages], [stages])
        first = kept[stages]
        if not len(rest):
            return self._rows, first
        others = self._pass(rest, [stages], [stages])[stages]
        return np.concatenate([self._rows, rest]), np.concatenate([first, others])

    def release(self) -> None:
        """Give back the memory of maps that nobody will ask for."""
        self._kept = {}

    def _pass(
        self, rows: np.ndarray, taps: Sequence[int], whole: Sequence[int]
    ) -> dict[int, np.ndarray]:
        settings, job = self._setup.settings, self._job
        frozen = self._model.for_inference(DTYPES[settings.precision], job.device)
        network = Taps(frozen.parts(), taps, whole)
        scorer = Scorer(network, job, settings.precision, settings.image_size)
        pixels = self._setup.dataset.images.pixels
        feed = Feed(pixels, job.device, resident=False, size=settings.image_size)
        outputs: dict[int, np.ndarray] = {}
        done = 0
        for values in scorer.rounds(feed, rows, "Probing"):
            shapes = max(job.gather(network.shapes), key=len)  # a process may have had no row
            widths = [int(np.prod(shape)) for shape in shapes.values()]
            for (at, shape), part in zip(shapes.items(), values.split(widths, 1), strict=True):
                if not done:
                    outputs[at] = np.empty((len(rows), *shape), np.float32)
                outputs[at][done : done + len(part)] = part.unflatten(1, shape)
            done += len(values)
        return outputs

    def _fit(self, last: np.ndarray, middle: np.ndarray | None) -> FittedHead:
        task, labels = self._setup.task, self._setup.dataset.labels[self._rows]
        count = len(self._fitted)
        # A sample of the images is more even than they are, so its own counts decide.
        sample = type(task)(task.classes, labels[:count])
        importance = sample.chances(labels[:count]) if task.skewed else np.ones(count)
        wanted = task.indicators(labels) - task.undecided

        def ridge(features: np.ndarray) -> tuple[Ridge, np.ndarray]:
            fitted = fit_ridge(torch.from_numpy(features), wanted, torch.from_numpy(importance))
            return fitted, task.hits(fitted.held_out, labels).astype(int)

        fitted, hits = ridge(last)
        evidence = Evidence(float(hits.mean()), None, 0.0)
        if middle is not None:
            others = ridge(middle)[1]
            evidence = Evidence(evidence.last, float(others.mean()), advantage(others - hits))
        scale = 1 / task.temperature(fitted.held_out, labels)
        weight, bias, held_out = (scale * values for values in fitted)
        return FittedHead(weight, bias, held_out[count:].clone(), evidence)


def fitting_sample(
    rows: np.ndarray, labels: np.ndarray, seed: int, count: int = SAMPLE
) -> np.ndarray:
    """At random, and a few of every class however rare."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    return np.union1d(shuffled[:count], first_of_each_class(shuffled, labels, LEAST_PER_CLASS))
