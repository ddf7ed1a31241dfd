"""Single images that are unlike the rest: blank, tiny or far from all others."""

import numpy as np

from netlib.data.copies.search import Neighbours

BLANK_RANGE, STRAY_SHARE = 3, 0.01  # grey levels, and the share of a thumbnail that may exceed them
TINY_SHARE = 1 / 16  # of the usual area
NEIGHBOURS = 3
OUTLYING = 3.5  # robust standard deviations


def blank(thumbnails: np.ndarray) -> np.ndarray:
    low, high = np.quantile(thumbnails, (STRAY_SHARE, 1 - STRAY_SHARE), (1, 2), method="nearest")
    return np.flatnonzero(high - low < BLANK_RANGE)


def tiny(areas: np.ndarray) -> np.ndarray:
    """The smallest first."""
    order = np.argsort(areas, kind="stable")
    return order[areas[order] <= TINY_SHARE * np.median(areas)]


def outliers(features: np.ndarray) -> np.ndarray:
    """The farthest from their neighbours first. `features` holds no copies."""
    if len(features) <= 3 * NEIGHBOURS:
        return np.zeros(0, int)
    directions = (features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-9)).astype(
        "f4"
    )
    likeness, found = Neighbours(directions).of(directions, 1 + NEIGHBOURS)
    distances = np.sqrt(2 * (1 - np.where(found < 0, 0, likeness)[:, 1:]).clip(0)).mean(1)
    excess = distances - np.median(distances)
    deviation = 1.4826 * np.median(np.abs(excess))
    order = np.argsort(-distances, kind="stable")
    return order[excess[order] > OUTLYING * deviation]
