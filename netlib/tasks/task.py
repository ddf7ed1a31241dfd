"""All that depends on what the labels mean: targets, loss, probabilities and scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

SKEW = 2  # the largest class has at least this many times the images of the smallest


class Task(ABC):
    name: ClassVar[str]
    logged: ClassVar[tuple[str, ...]]  # the scores that go into the history

    def __init__(self, classes: Sequence[str], targets: np.ndarray | None = None) -> None:
        """`targets` are those of the images to be trained on or scored, if there are any."""
        self.classes = list(classes)
        self.sizes = np.ones(len(classes), int) if targets is None else self.count(targets)
        present = self.sizes[self.sizes > 0]
        self.skewed = bool(present.max() >= SKEW * present.min())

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
    def scores(self, logits: Tensor, targets: np.ndarray) -> dict[str, Any]:
        """Over all images. They include `accuracy`, `loss` and all that are `logged`."""

    @abstractmethod
    def class_scores(self, logits: Tensor, targets: np.ndarray) -> dict[str, Any]: ...

    @abstractmethod
    def merit(self, scores: Mapping[str, Any]) -> float:
        """The score that picks the best weights."""

    @abstractmethod
    def temperature(self, logits: Tensor, targets: np.ndarray) -> float:
        """The divisor of the logits under which confidence best matches accuracy."""

    @abstractmethod
    def brief(self, scores: Mapping[str, Any]) -> str:
        """For an epoch's line."""

    @abstractmethod
    def headline(self, scores: Mapping[str, Any], prefix: str = "") -> str:
        """For the result, with its interval."""
