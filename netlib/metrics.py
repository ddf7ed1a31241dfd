"""Scores of predictions, and calibration of their confidence."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Z_95 = 1.959964
MAX_CONFUSION_CLASSES = 1000
CALIBRATION_ROWS = 5000


def wilson_interval(correct: int, count: int) -> tuple[float, float]:
    """The 95% interval of an accuracy. It stays honest at 0% and 100%."""
    centre = correct + Z_95**2 / 2
    reach = Z_95 * math.sqrt(correct * (count - correct) / count + Z_95**2 / 4)
    return max(0, (centre - reach) / (count + Z_95**2)), min(
        1, (centre + reach) / (count + Z_95**2)
    )


def overall_scores(logits: Tensor, labels: np.ndarray) -> dict[str, Any]:
    targets = torch.from_numpy(labels)
    right = logits.argmax(1).numpy() == labels
    support = np.bincount(labels)
    recalls = np.bincount(labels, right)[support > 0] / support[support > 0]
    scores = {
        "accuracy": float(right.mean()),
        "count": len(labels),
        "correct": int(right.sum()),
        "interval": wilson_interval(int(right.sum()), len(labels)),
        "balanced_accuracy": float(recalls.mean()),
        "loss": functional.cross_entropy(logits, targets).item(),
    }
    if logits.shape[1] > 5:
        among_five = (logits.topk(5).indices == targets[:, None]).any(1)
        scores["top5_accuracy"] = among_five.double().mean().item()
    return scores


def class_scores(logits: Tensor, labels: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Precision, recall and F1 per class (0 where undefined), and the confusion matrix."""
    predicted, size = logits.argmax(1).numpy(), len(classes)
    hits, support, claimed = (
        np.bincount(values, minlength=size).tolist()
        for values in (labels[predicted == labels], labels, predicted)
    )
    per_class = [
        {
            "class": name,
            "precision": hit / max(1, claims),
            "recall": hit / max(1, count),
            "f1": 2 * hit / max(1, claims + count),
            "count": count,
        }
        for name, hit, claims, count in zip(classes, hits, claimed, support, strict=True)
    ]
    if size > MAX_CONFUSION_CLASSES:
        return {"per_class": per_class, "confusion": None}
    confusion = np.bincount(labels * size + predicted, minlength=size**2).reshape(size, size)
    return {"per_class": per_class, "confusion": confusion.tolist()}


def fit_temperature(logits: Tensor, labels: np.ndarray) -> float:
    """The divisor of the logits under which confidence best matches accuracy."""
    stride = 1 + len(labels) // CALIBRATION_ROWS
    logits, targets = logits[::stride], torch.from_numpy(labels[::stride])
    # Platt's correction: n right answers support a confidence of (n + 1) / (n + 2), not 1.
    wanted = torch.full_like(logits, 1 / (len(targets) + 2) / (logits.shape[1] - 1))
    wanted.scatter_(1, targets[:, None], (len(targets) + 1) / (len(targets) + 2))
    low, high = 0.01, 100.0
    for _ in range(16):  # the loss is convex in 1 / temperature: bisect on its slope
        middle = math.sqrt(low * high)
        overconfident = (((logits / middle).softmax(1) - wanted) * logits).sum() > 0
        low, high = (middle, high) if overconfident else (low, middle)
    return round(math.sqrt(low * high), 4)


def accuracy_line(scores: dict[str, Any], skewed: bool, prefix: str = "") -> str:
    accuracy, correct, count, (low, high), balanced = (
        scores[prefix + key]
        for key in ("accuracy", "correct", "count", "interval", "balanced_accuracy")
    )
    line = f"{accuracy:.2%} ({correct} of {count}; 95% interval {low:.1%} to {high:.1%})"
    return f"{line}, balanced {balanced:.2%}" if skewed else line
