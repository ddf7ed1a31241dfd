"""Pairs of near-copies: far more like each other than like the images that merely resemble them."""

from typing import NamedTuple

import numpy as np

from netlib.base.files import atomic, building
from netlib.base.observer import Observer
from netlib.base.parallel import chosen_threads, map_ahead
from netlib.data.copies.likeness import differences
from netlib.data.copies.nearby import Thumbnails, in_bursts, in_parts, neighbours
from netlib.data.store import ImageStore

PAIRS_VERSION = 1  # raise it when the same thumbnails would give other pairs
RIVAL_RANKS = (7, 11)  # of the neighbours that show how alike unrelated images get
# A neighbour is worth aligning at this cosine, and at this share of the last one's distance.
LEAST_COSINE, NEARER = 0.85, 0.6
# A copy's difference is under this share of its rivals'. The more distinctive an image, the more
# damage it can take and still be known, so the share grows with the square of theirs.
LEAST_SHARE, MOST_SHARE, MOST_APART = 0.15, 0.5, 0.3
DOUBT = 1.5  # times that limit
BURST_COSINE, BURST_APART = 0.83, 0.05
LEAST_FRAME_AREA = 40**2  # smaller images of one kind can be as alike as frames
HUE_COSINE, FAINTEST_TINT = 0.6, 3  # the second in levels
ALIGNED_AT_ONCE = 256


class Pairs(NamedTuple):
    """Each is N x 3, the most alike first: two rows, and the turn that lays one on the other."""

    sure: np.ndarray
    doubtful: np.ndarray


def similar_pairs(images: ImageStore, observer: Observer) -> Pairs:
    path = images.folder / f"pairs-{PAIRS_VERSION}.npz"
    with building(images.folder, observer):
        if not path.exists():
            distinct = np.unique(images.digests, return_index=True)[1]
            rows = np.setdiff1d(distinct, [*images.unreadable])
            thumbnails = images.thumbnails
            found = pairs_among(lambda at: thumbnails[rows[at]], images.areas[rows], observer)
            for pairs in found:
                pairs[:, :2] = rows[pairs[:, :2]]
            sure, doubtful = (pairs[_same_hue(images, pairs[:, :2])] for pairs in found)
            with atomic(path) as scratch, scratch.open("wb") as file:
                np.savez(file, sure=sure, doubtful=doubtful)
        with np.load(path) as file:
            return Pairs(**file)


def pairs_among(thumbnails: Thumbnails, areas: np.ndarray, observer: Observer) -> Pairs:
    if len(areas) < 2:
        return Pairs(*np.zeros((2, 0, 3), int))

    def measured(matches: np.ndarray) -> np.ndarray:
        def of(part: np.ndarray) -> np.ndarray:
            rows, others, turns = matches[part].T
            return differences(thumbnails(rows), thumbnails(others), turns)

        values = np.ones(len(matches))
        parts = in_parts(np.flatnonzero(matches[:, 1] >= 0), ALIGNED_AT_ONCE)
        for part, found in zip(parts, map_ahead(of, parts, chosen_threads()), strict=True):
            values[part] = found
            observer.check_stop()
        return values

    cosines, matches = neighbours(thumbnails, len(areas), observer)
    crowded = (cosines[:, RIVAL_RANKS[0]] >= BURST_COSINE) & (areas >= LEAST_FRAME_AREA)
    bursting = in_bursts(crowded, matches[..., 1])
    reach = np.minimum(NEARER * (1 - cosines[:, -1:]), 1 - LEAST_COSINE)
    candidates = matches[(1 - cosines <= reach) | bursting[:, None]]
    candidates = candidates[np.unique(np.sort(candidates[:, :2]), True, axis=0)[1]]
    apart = measured(candidates)
    order = np.argsort(apart, kind="stable")[: (apart < MOST_APART).sum()]
    pairs, apart = candidates[order].astype(int), apart[order]

    rows, places = np.unique(pairs[:, :2], return_inverse=True)
    rivals = measured(matches[rows][:, RIVAL_RANKS].reshape(-1, 3)).reshape(-1, len(RIVAL_RANKS))
    copied = rivals[:, 0] <= np.minimum(BURST_APART, LEAST_SHARE * rivals[:, 1])  # a large family
    usual = np.where(copied, rivals[:, 1], rivals.min(1))[places].min(1).clip(0, 1)
    limit = usual * np.maximum(LEAST_SHARE, MOST_SHARE * usual**2)
    limit = np.maximum(limit, BURST_APART * bursting[pairs[:, :2]].any(1))
    return Pairs(pairs[apart <= limit], pairs[(limit < apart) & (apart <= DOUBT * limit)])


def _same_hue(images: ImageStore, pairs: np.ndarray) -> np.ndarray:
    """Thumbnails are grey, so they take a red disc for a blue one. A grey copy has every hue."""
    if images.shape.channels != 3 or not len(pairs):
        return np.ones(len(pairs), bool)
    rows, places = np.unique(pairs, return_inverse=True)
    step = 1 + images.shape.size // 32
    means = (images.pixels[part][:, ::step, ::step].mean((1, 2)) for part in in_parts(rows, 64))
    colours = np.concatenate([*means])[places]
    tints = colours - colours.mean(2, keepdims=True)
    strengths = np.linalg.norm(tints, axis=2)
    agreeing = tints.prod(1).sum(1) >= HUE_COSINE * strengths.prod(1)
    return np.asarray(agreeing | (strengths.min(1) < FAINTEST_TINT))
