"""How far a score may be from the truth, by the luck of the images that were scored."""

import math

import numpy as np

Z_95 = 1.959964


def wilson_interval(correct: float, count: int) -> tuple[float, float]:
    """The 95% interval of an accuracy. It stays honest at 0% and 100%."""
    centre, total = correct + Z_95**2 / 2, count + Z_95**2
    reach = Z_95 * math.sqrt(correct * (count - correct) / count + Z_95**2 / 4)
    return max(0, (centre - reach) / total), min(1, (centre + reach) / total)


def advantage(gains: np.ndarray) -> float:
    """How far one model is ahead of another, in standard errors, from its gain on each image."""
    spread = math.sqrt(np.square(gains, dtype=float).sum())
    return float(gains.sum() / spread) if spread else 0.0
