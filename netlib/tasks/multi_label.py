"""Any number of classes for each image. A target is a row of 0 and 1, one for each class."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from netlib.tasks.answers import MEASURES, MULTI_LABEL, any_number, sigmoid
from netlib.tasks.intervals import resampled_weights, resampling_interval
from netlib.tasks.task import Task, tally

EVEN = 0.5
FEWEST_FOR_A_THRESHOLD = 5  # validation images with the class, and without it


class MultiLabel(Task):
    name = MULTI_LABEL
    logged = ("loss", "accuracy", "map", "f1")
    measure, title = MEASURES[name]
    undecided = EVEN
    _rivals = 1

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.skewed = False  # its scores weigh the classes alike, and each has its own threshold

    def count(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(targets.sum(0, dtype=int))

    def chances(self, targets: np.ndarray) -> np.ndarray:
        """By each image's rarest class."""
        return np.asarray((targets * self.rarity).max(1, initial=self.rarity.min()))

    def indicators(self, targets: np.ndarray) -> Tensor:
        return torch.from_numpy(targets).float()

    def hits(self, logits: Tensor, targets: np.ndarray) -> np.ndarray:
        return np.asarray((self._named(logits) == targets).all(1))

    def loss(
        self,
        logits: Tensor,
        targets: Tensor,
        shares: Tensor,
        class_weights: Tensor,
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        wanted, logits = targets.float(), logits[:, None].expand(targets.shape)
        # Shared out over the classes, or the many that are absent would drown the few present.
        doubt = smoothing / max(2, len(self.classes))
        losses = functional.binary_cross_entropy_with_logits(
            logits, wanted * (1 - 2 * doubt) + doubt, reduction="none"
        )
        losses = losses * (1 + wanted * (class_weights - 1))
        right = ((logits.detach() > 0) == (targets > 0)).all(2)
        return (losses.sum(2) * shares).sum(), (right * shares).sum()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def answers(self, logits: Tensor) -> tuple[list[str], list[float]]:
        return any_number(logits.numpy(), self.classes, self._thresholds)[:2]

    def _own_scores(self, logits: Tensor, targets: np.ndarray) -> dict[str, Any]:
        wanted = self.indicators(targets).double()
        precisions, f1s = self._by_class(logits, targets, np.ones((1, len(targets))))
        loss = functional.binary_cross_entropy_with_logits(logits.double(), wanted, reduction="sum")
        return {
            "map": float(_mean(precisions)[0]),
            "f1": float(_mean(f1s)[0]),
            "loss": loss.item() / len(targets),
        }

    def class_scores(
        self, logits: Tensor, targets: np.ndarray, groups: np.ndarray
    ) -> dict[str, Any]:
        precisions, f1s = self._by_class(logits, targets, resampled_weights(groups))
        named, having = self._named(logits), [groups[column > 0] for column in targets.T]
        hits, support, claimed = (
            self.count(v).tolist() for v in (named & (targets > 0), targets, named)
        )
        per_class = [
            {
                "class": name,
                "precision": hits[at] / max(1, claimed[at]),
                "recall": hits[at] / max(1, support[at]),
                "f1": 2 * hits[at] / max(1, claimed[at] + support[at]),
                "f1_interval": resampling_interval(f1s[:, at], having[at]),
                "average_precision": float(np.nan_to_num(precisions[0, at])),
                "average_precision_interval": resampling_interval(precisions[:, at], having[at]),
                "threshold": self._thresholds[at],
                "count": support[at],
            }
            for at, name in enumerate(self.classes)
        ]
        return {
            "per_class": per_class,
            "confusion": None,
            "map_interval": resampling_interval(_mean(precisions), groups),
            "f1_interval": resampling_interval(_mean(f1s), groups),
        }

    def merit(self, scores: Mapping[str, Any]) -> float:
        return float(scores["map"])

    def pick_thresholds(
        self, validate: Callable[[], Tensor], targets: np.ndarray
    ) -> dict[str, Any]:
        logits = validate()
        chances = sigmoid(logits.numpy())
        self.thresholds = tuple(map(_best_threshold, chances.T, targets.T))
        return self.scores(logits, targets)

    def brief(self, scores: Mapping[str, Any]) -> str:
        return f"mAP {scores['map']:.2%}  F1 {scores['f1']:.2%}"

    def headline(self, scores: Mapping[str, Any], prefix: str = "") -> str:
        low, high = scores["map_interval"]
        return (
            f"{scores[prefix + 'map']:.2%} (95% interval {low:.1%} to {high:.1%}), "
            f"F1 {scores[prefix + 'f1']:.2%}; every label right on {tally(scores, prefix)}"
        )

    @property
    def _thresholds(self) -> tuple[float, ...]:
        return self.thresholds or (EVEN,) * len(self.classes)

    def _named(self, logits: Tensor) -> np.ndarray:
        return np.asarray(sigmoid(logits.numpy()) > np.array(self._thresholds))

    def _by_class(
        self, logits: Tensor, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Average precision and F1 for each row of the images' `weights`. NaN without an image."""
        named, present = self._named(logits), targets > 0
        support = weights @ present
        support[support == 0] = np.nan
        summed = [
            _summed_precision(*pair, weights)
            for pair in zip(logits.numpy().T, present.T, strict=True)
        ]
        return np.stack(summed, 1) / support, 2 * (weights @ (named & present)) / (
            support + weights @ named
        )


def _summed_precision(scores: np.ndarray, present: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the images of the class: the precision among all that score as high or higher."""
    order = np.argsort(-scores, kind="stable")
    ranked, places = -scores[order], np.flatnonzero(present[order])
    ends = np.searchsorted(ranked, ranked[places], "right") - 1
    own = weights[:, order[places]]
    found = own.cumsum(1)[:, np.searchsorted(places, ends, "right") - 1]
    passed = weights[:, order[: ends.max(initial=0) + 1]].cumsum(1)[:, ends]
    return np.asarray((own * found / passed.clip(1)).sum(1))


def _mean(by_class: np.ndarray) -> np.ndarray:
    """Over the classes that have an image."""
    return np.asarray(np.nansum(by_class, 1) / np.isfinite(by_class).sum(1).clip(1))


def _best_threshold(chances: np.ndarray, targets: np.ndarray) -> float:
    """For F1: halfway between two images, or even odds if those do as well."""
    support = int(targets.sum())
    if min(support, len(targets) - support) < FEWEST_FOR_A_THRESHOLD:
        return EVEN
    levels = np.unique(chances)
    candidates = np.array([EVEN, *(levels[1:] + levels[:-1]) / 2])
    claimed, hits = (
        len(values) - np.searchsorted(np.sort(values), candidates, "right")
        for values in (chances, chances[targets > 0])
    )
    return float(candidates[(hits / (claimed + support)).argmax()])
