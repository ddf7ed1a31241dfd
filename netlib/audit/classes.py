"""Flaws of whole classes: those that are taken for each other, and those that a file gives away."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

CONFUSED_SHARE, FEWEST_CONFUSED = 0.25, 4  # a coin would confuse half
REACH = 3  # images on either side, in the order of a property, that vote on a class
TELLING, FEWEST_TOLD = 0.75, 8


class Confusion(NamedTuple):
    share: float  # of both classes' images, that are taken for the other class
    one: int
    other: int


class Shortcut(NamedTuple):
    strength: float  # Matthews' correlation between the class and the vote
    name: int
    by: str
    usual: str


def confused(labels: np.ndarray, answers: np.ndarray) -> list[Confusion]:
    sizes, wrong = np.bincount(labels), labels != answers
    pairs = Counter(map(tuple, np.sort([labels[wrong], answers[wrong]], 0).T.tolist()))
    sizes = np.pad(sizes, (0, answers.max() + 1))
    found = (
        Confusion(count / (sizes[one] + sizes[other]), one, other)
        for (one, other), count in pairs.items()
        if count >= FEWEST_CONFUSED
    )
    return sorted((pair for pair in found if pair.share >= CONFUSED_SHARE), reverse=True)


def shortcuts(
    indicators: np.ndarray, properties: Mapping[str, tuple[Sequence[float | str], Sequence[str]]]
) -> list[Shortcut]:
    """Each property has a key to sort the images by, and each image's value as text."""
    found = []
    shuffled = np.random.default_rng(0).permutation(len(indicators))  # or folders would break ties
    for by, (keys, texts) in properties.items():
        order = shuffled[np.argsort(np.array(keys)[shuffled], kind="stable")]
        has = indicators[order] > 0
        padded = np.pad(has, ((REACH, REACH), (0, 0)), "reflect").astype(np.uint8)
        votes = sum(padded[at : at + len(has)] for at in range(2 * REACH + 1) if at != REACH)
        for name, (truth, voted) in enumerate(zip(has.T, np.transpose(votes) > REACH, strict=True)):
            if min(truth.sum(), (~truth).sum()) >= FEWEST_TOLD and 0 < voted.sum() < len(voted):
                if (strength := float(np.corrcoef(truth, voted)[0, 1])) >= TELLING:
                    middle = order[truth][truth.sum() // 2]
                    found.append(Shortcut(strength, name, by, texts[middle]))
    return sorted(found, reverse=True)
