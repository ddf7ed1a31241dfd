"""How far a score may be from the truth, by the luck of the images that were scored."""

import math

import numpy as np

Z_95 = 1.959964
RESAMPLINGS = 400


def wilson_interval(correct: float, count: int) -> tuple[float, float]:
    """The 95% interval of an accuracy. It stays honest at 0% and 100%."""
    centre, total = correct + Z_95**2 / 2, count + Z_95**2
    reach = Z_95 * math.sqrt(correct * (count - correct) / count + Z_95**2 / 4)
    return max(0, (centre - reach) / total), min(1, (centre + reach) / total)


def advantage(gains: np.ndarray) -> float:
    """How far one model is ahead of another, in standard errors, from its gain on each image."""
    spread = math.sqrt(np.square(gains, dtype=float).sum())
    return float(gains.sum() / spread) if spread else 0.0


def resampled_weights(count: int) -> np.ndarray:
    """How often each image counts: once in the first row, then as drawn with replacement."""
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLINGS)
    return np.concatenate([np.ones((1, count)), drawn], dtype=np.float32)


def resampling_interval(scores: np.ndarray, count: int) -> tuple[float, float]:
    """The 95% interval of a score on `count` images, from its values under `resampled_weights`.

    Resampling never finds a mistake where none was made, so it is no narrower than Wilson's then.
    """
    if not count or np.isnan(scores[0]):
        return 0.0, 1.0
    low, high = np.nanquantile(scores, (0.025, 0.975))
    perfect = wilson_interval(count, count)[0]
    return float(min(low, perfect, scores[0])), float(min(1, max(high, scores[0])))
