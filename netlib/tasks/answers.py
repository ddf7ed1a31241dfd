"""From logits to labels, without torch, which an exported model does not need."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netlib.base.errors import UserError
from netlib.data.index import LABEL_SEPARATOR

SINGLE_LABEL, MULTI_LABEL = "single-label", "multi-label"
# The score that a task's result is known by, and its name for the user.
MEASURES = {SINGLE_LABEL: ("accuracy", "accuracy"), MULTI_LABEL: ("map", "mAP")}


class NotFinite(UserError):
    """A network gave an output that is infinite or not a number."""


def not_finite(precision: str) -> NotFinite:
    advice = "or they overflow in fp16" if precision == "fp16" else "or too large"
    return NotFinite(f"The model's outputs are not finite: its weights are damaged, {advice}.")


class Answers(NamedTuple):
    labels: list[str]
    confidences: list[float]
    chances: np.ndarray  # N x classes


def one_each(logits: np.ndarray, classes: Sequence[str]) -> Answers:
    odds = np.exp(logits - logits.max(1, keepdims=True), dtype=float)
    chances = odds / odds.sum(1, keepdims=True)
    labels = [classes[at] for at in logits.argmax(1).tolist()]
    return Answers(labels, chances.max(1).tolist(), chances)


def any_number(logits: np.ndarray, classes: Sequence[str], thresholds: Sequence[float]) -> Answers:
    """The confidence is that every class is answered rightly."""
    chances = sigmoid(logits)
    named = chances > np.array(thresholds or 0.5)
    names = (sorted(classes[at] for at in np.flatnonzero(row).tolist()) for row in named)
    sure = np.where(named, chances, 1 - chances).prod(1)
    return Answers([*map(LABEL_SEPARATOR.join, names)], sure.tolist(), chances)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits, dtype=float)))
