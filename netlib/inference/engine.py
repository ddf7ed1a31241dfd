"""What `Predictor` needs of a model, whether torch or another runtime holds it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netlib.data.decode import Shape
from netlib.tasks.answers import MULTI_LABEL, Answers, any_number, one_each


class Engine(NamedTuple):
    classes: Sequence[str]
    task: str
    thresholds: Sequence[float]
    shape: Shape
    batch_size: int
    threads: int  # for decoding
    devices: Sequence[Callable[[np.ndarray], np.ndarray]]  # each takes stored pixels to logits

    def answers(self, logits: np.ndarray) -> Answers:
        if self.task == MULTI_LABEL:
            return any_number(logits, self.classes, self.thresholds)
        return one_each(logits, self.classes)
