"""What the other images say of each image's label, from a pretrained network's features."""

import numpy as np
import torch
from torch import Tensor, nn

from netlib.models.classifier import Classifier
from netlib.runtime.job import Job
from netlib.tasks.task import Task
from netlib.training.features import cached_outputs
from netlib.training.probe import MIDDLE, fitting_sample
from netlib.training.ridge import fit_ridge
from netlib.training.setup import Setup
from netlib.training.taps import Taps

MOST_FITTED, AT_ONCE = 10_000, 8192  # images


def features_of(setup: Setup, job: Job) -> np.ndarray:
    model, spec = setup.new_model().eval(), setup.spec
    with torch.no_grad():
        width = _at_several_depths(model)(torch.zeros(1, spec.channels, 32, 32)).shape[1]
    return cached_outputs(setup, model, job, _at_several_depths, width)


def _at_several_depths(model: Classifier) -> nn.Module:
    return Taps(model.parts(), (*MIDDLE, len(model.parts()) - 2), pool=_whole_and_centre)


def _whole_and_centre(maps: Tensor) -> Tensor:
    """The subject is usually in the middle, and a mean over all of the map dilutes its details."""
    margin = maps.shape[1] // 3
    centre = maps[:, margin : maps.shape[1] - margin, margin : maps.shape[2] - margin]
    return torch.cat([maps.mean((1, 2)), centre.mean((1, 2))], 1)


def held_out_logits(
    features: np.ndarray, rows: np.ndarray, labels: np.ndarray, kinds: np.ndarray, task: Task
) -> Tensor:
    """Calibrated, each from a linear head that never saw the image. The others go by `rows`."""
    fitted = fitting_sample(np.arange(len(rows)), kinds, 0, MOST_FITTED)
    wanted = task.indicators(labels[fitted]) - task.undecided
    head = fit_ridge(torch.from_numpy(features[rows[fitted]]), wanted, torch.ones(len(fitted)))
    parts = (features[rows[at : at + AT_ONCE]] for at in range(0, len(rows), AT_ONCE))
    logits = torch.cat([torch.from_numpy(part) @ head.weight.T + head.bias for part in parts])
    logits[fitted] = head.held_out
    return logits / task.temperature(head.held_out, labels[fitted])
