"""All that depends on what the labels mean: targets, loss, probabilities and scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from netlib.tasks.intervals import share_right

SKEW = 2  # the largest class has at least this many times the images of the smallest
CALIBRATION_ROWS = 5000


class Task(ABC):
    name: ClassVar[str]
    logged: ClassVar[tuple[str, ...]]  # the scores that go into the history
    measure: ClassVar[str]  # the one of them that a result is known by
    title: ClassVar[str]  # its name for the user
    undecided: ClassVar[float]  # the indicator that a logit of 0 stands for, where that matters

    def __init__(
        self,
        classes: Sequence[str],
        targets: np.ndarray | None = None,
        thresholds: Sequence[float] = (),
    ) -> None:
        """`targets` are those of the images to be trained on or scored, if there are any."""
        self.classes, self.thresholds = list(classes), tuple(thresholds)
        self.sizes = np.ones(len(classes), int) if targets is None else self.count(targets)
        present = self.sizes[self.sizes > 0]
        self.skewed = bool(len(present) and present.max() >= SKEW * present.min())

    @property
    def rarity(self) -> np.ndarray:
        """The weight for each class that evens them out."""
        return self.sizes.mean() / self.sizes

    @abstractmethod
    def count(self, targets: np.ndarray) -> np.ndarray:
        """The images of each class."""

    @abstractmethod
    def chances(self, targets: np.ndarray) -> np.ndarray:
        """How often to draw each image so that the classes come up equally."""

    @abstractmethod
    def indicators(self, targets: np.ndarray) -> Tensor:
        """N x classes: 1 where the image has the class, else 0."""

    @abstractmethod
    def hits(self, logits: Tensor, targets: np.ndarray) -> np.ndarray:
        """For each image, whether it is answered rightly."""

    @abstractmethod
    def loss(
        self,
        logits: Tensor,
        targets: Tensor,
        shares: Tensor,
        class_weights: Tensor,
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        """The summed loss and right answers. A mixed image has two targets, each with a share."""

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def answers(self, logits: Tensor) -> tuple[list[str], list[float]]:
        """Each image's label as text, and the confidence in it."""

    @abstractmethod
    def _own_scores(self, logits: Tensor, targets: np.ndarray) -> dict[str, Any]:
        """`loss` and all others that are `logged`, but for `accuracy`."""

    def scores(
        self, logits: Tensor, targets: np.ndarray, groups: np.ndarray | None = None
    ) -> dict[str, Any]:
        """Over all images. Those with the same number in `groups` count as one in an interval."""
        groups = np.arange(len(targets)) if groups is None else groups
        return share_right(self.hits(logits, targets), groups) | self._own_scores(logits, targets)

    @abstractmethod
    def class_scores(
        self, logits: Tensor, targets: np.ndarray, groups: np.ndarray
    ) -> dict[str, Any]: ...

    @abstractmethod
    def merit(self, scores: Mapping[str, Any]) -> float:
        """The score that picks the best weights."""

    def temperature(self, logits: Tensor, targets: np.ndarray) -> float:
        """The divisor of the logits under which confidence best matches accuracy."""
        stride = 1 + len(targets) // CALIBRATION_ROWS
        logits, right = logits[::stride], self.indicators(targets[::stride]).bool()
        # Platt's correction: n right answers support a confidence of (n + 1) / (n + 2), not 1.
        doubt = 1 / (len(right) + 2)
        wanted = torch.where(right, (len(right) + 1) / (len(right) + 2), doubt / self._rivals)
        low, high = 0.01, 100.0
        for _ in range(16):  # the loss is convex in 1 / temperature: bisect on its slope
            middle = math.sqrt(low * high)
            overconfident = ((self.probabilities(logits / middle) - wanted) * logits).sum() > 0
            low, high = (middle, high) if overconfident else (low, middle)
        return round(math.sqrt(low * high), 4)

    @property
    @abstractmethod
    def _rivals(self) -> int:
        """The wrong answers that share the doubt in a right one."""

    def pick_thresholds(
        self, validate: Callable[[], Tensor], targets: np.ndarray
    ) -> dict[str, Any]:
        """Where the task has any, from calibrated logits. Gives the scores that they lead to."""
        return {}

    @abstractmethod
    def brief(self, scores: Mapping[str, Any]) -> str:
        """For an epoch's line."""

    @abstractmethod
    def headline(self, scores: Mapping[str, Any], prefix: str = "") -> str:
        """For the result, with its interval."""


def tally(scores: Mapping[str, Any], prefix: str) -> str:
    count = scores[prefix + "count"]
    groups = scores.get(prefix + "groups", count)
    return f"{scores[prefix + 'correct']} of {count}" + f" in {groups} groups" * (groups < count)
