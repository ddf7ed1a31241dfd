"""How far a score may be from the truth, by the luck of the images that were scored."""

import math
from typing import Any

import numpy as np

Z_95 = 1.959964
RESAMPLINGS = 400


def wilson_interval(correct: float, count: float) -> tuple[float, float]:
    """The 95% interval of an accuracy. It stays honest at 0% and 100%."""
    centre, total = correct + Z_95**2 / 2, count + Z_95**2
    reach = Z_95 * math.sqrt(correct * (count - correct) / count + Z_95**2 / 4)
    return max(0, (centre - reach) / total), min(1, (centre + reach) / total)


def effective_count(groups: np.ndarray) -> float:
    """Kish's: the number of groups if they are of one size, and fewer if some are larger."""
    sizes = np.unique(groups, return_counts=True)[1].astype(float)
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if len(sizes) else 0.0


def share_right(right: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    count = effective_count(groups)
    return {
        "accuracy": float(right.mean()),
        "count": len(right),
        "groups": len(np.unique(groups)),
        "correct": int(right.sum()),
        "interval": wilson_interval(float(right.mean()) * count, count),
    }


def advantage(gains: np.ndarray) -> float:
    """How far one model is ahead of another, in standard errors, from its gain on each image."""
    spread = math.sqrt(np.square(gains, dtype=float).sum())
    return float(gains.sum() / spread) if spread else 0.0


def resampled_weights(groups: np.ndarray) -> np.ndarray:
    """How often each image counts: once in the first row, then as its group is drawn."""
    numbers = np.unique(groups, return_inverse=True)[1]
    count = numbers.max() + 1
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLINGS)
    return np.concatenate([np.ones((1, len(groups))), drawn[:, numbers]], dtype=np.float32)


def resampling_interval(scores: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The 95% interval of a score on `groups`, from its values under `resampled_weights`.

    Resampling never finds a mistake where none was made, so it is no narrower than Wilson's then.
    """
    count = effective_count(groups)
    if not count or np.isnan(scores[0]):
        return 0.0, 1.0
    low, high = np.nanquantile(scores, (0.025, 0.975))
    perfect = wilson_interval(count, count)[0]
    return float(min(low, perfect, scores[0])), float(min(1, max(high, scores[0])))
