"""One class for each image. A target is the class's position."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from netlib.tasks.answers import MEASURES, SINGLE_LABEL, one_each
from netlib.tasks.task import Task, tally

MAX_CONFUSION_CLASSES = 1000


class SingleLabel(Task):
    name = SINGLE_LABEL
    logged = ("loss", "accuracy", "balanced_accuracy")
    measure, title = MEASURES[name]
    undecided = 0.0

    def count(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(targets, minlength=len(self.classes))

    def chances(self, targets: np.ndarray) -> np.ndarray:
        return self.rarity[targets]

    def indicators(self, targets: np.ndarray) -> Tensor:
        return functional.one_hot(torch.from_numpy(targets), len(self.classes)).float()

    def hits(self, logits: Tensor, targets: np.ndarray) -> np.ndarray:
        return np.asarray(logits.argmax(1).numpy() == targets)

    def loss(
        self,
        logits: Tensor,
        targets: Tensor,
        shares: Tensor,
        class_weights: Tensor,
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        # All weighing is done on the targets, which need no gradient.
        weights = shares * class_weights[targets]
        spread = weights.sum(1, True) * (-smoothing / logits.shape[1])
        wanted = spread.expand_as(logits).scatter_add(1, targets, weights * (smoothing - 1))
        right = logits.detach().argmax(1, True) == targets
        return (logits.log_softmax(1) * wanted).sum(), (right * shares).sum()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def answers(self, logits: Tensor) -> tuple[list[str], list[float]]:
        return one_each(logits.numpy(), self.classes)[:2]

    def _own_scores(self, logits: Tensor, targets: np.ndarray) -> dict[str, Any]:
        wanted, right = torch.from_numpy(targets), self.hits(logits, targets)
        support = np.bincount(targets)
        recalls = np.bincount(targets, right)[support > 0] / support[support > 0]
        scores = {
            "balanced_accuracy": float(recalls.mean()),
            # In fp64, where the loss of finite logits cannot overflow.
            "loss": functional.cross_entropy(logits.double(), wanted).item(),
        }
        if logits.shape[1] > 5:
            among_five = (logits.topk(5).indices == wanted[:, None]).any(1)
            scores["top5_accuracy"] = among_five.double().mean().item()
        return scores

    def class_scores(
        self, logits: Tensor, targets: np.ndarray, groups: np.ndarray
    ) -> dict[str, Any]:
        """Precision, recall and F1 per class (0 where undefined), and the confusion matrix."""
        predicted, size = logits.argmax(1).numpy(), len(self.classes)
        hits, support, claimed = (
            self.count(values).tolist()
            for values in (targets[predicted == targets], targets, predicted)
        )
        per_class = [
            {
                "class": name,
                "precision": hit / max(1, claims),
                "recall": hit / max(1, count),
                "f1": 2 * hit / max(1, claims + count),
                "count": count,
            }
            for name, hit, claims, count in zip(self.classes, hits, claimed, support, strict=True)
        ]
        if size > MAX_CONFUSION_CLASSES:
            return {"per_class": per_class, "confusion": None}
        confusion = np.bincount(targets * size + predicted, minlength=size**2).reshape(size, size)
        return {"per_class": per_class, "confusion": confusion.tolist()}

    def merit(self, scores: Mapping[str, Any]) -> float:
        return float(scores["balanced_accuracy" if self.skewed else "accuracy"])

    @property
    def _rivals(self) -> int:
        return len(self.classes) - 1

    def brief(self, scores: Mapping[str, Any]) -> str:
        balanced = f"  balanced {scores['balanced_accuracy']:.2%}" * self.skewed
        return f"{scores['accuracy']:.2%}{balanced}"

    def headline(self, scores: Mapping[str, Any], prefix: str = "") -> str:
        accuracy, (low, high), balanced = (
            scores[prefix + key] for key in ("accuracy", "interval", "balanced_accuracy")
        )
        line = f"{accuracy:.2%} ({tally(scores, prefix)}; 95% interval {low:.1%} to {high:.1%})"
        return f"{line}, balanced {balanced:.2%}" if self.skewed else line
