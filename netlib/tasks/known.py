"""The tasks, by name and by the labels that pose them."""

from collections.abc import Sequence

import numpy as np

from netlib.tasks.multi_label import MultiLabel
from netlib.tasks.single_label import SingleLabel
from netlib.tasks.task import Task

TASKS: dict[str, type[Task]] = {SingleLabel.name: SingleLabel, MultiLabel.name: MultiLabel}


def task_for(classes: Sequence[str], targets: np.ndarray) -> Task:
    """The task that these targets, one for each training image, pose."""
    return (SingleLabel if targets.ndim == 1 else MultiLabel)(classes, targets)
