"""What the sketches alone tell: each image's neighbours, and which images form a long burst."""

from collections.abc import Callable

import numpy as np

from netlib.base.observer import Observer
from netlib.data.copies.likeness import VIEWS, sketches
from netlib.data.copies.search import Neighbours
from netlib.data.linked import Linked

NEIGHBOURS, OTHER_VIEWS_NEIGHBOURS = 12, 3
BURST_CLOSURE, MOST_IN_A_BURST = 0.9, 0.25  # shares of its neighbours, and of all images
SEARCHED_AT_ONCE = 4096

Thumbnails = Callable[[np.ndarray], np.ndarray]  # by row


def neighbours(
    thumbnails: Thumbnails, count: int, observer: Observer
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its sketch's highest cosines, and the match of each: row, other row, turn."""
    parts = in_parts(np.arange(count), SEARCHED_AT_ONCE)
    index = Neighbours(np.concatenate([sketches(thumbnails(rows))[:, 0] for rows in parts]))
    wanted = [1 + NEIGHBOURS, *[OTHER_VIEWS_NEIGHBOURS] * (len(VIEWS) - 1)]
    turns = np.repeat([turn for turn, *_ in VIEWS], wanted)
    best = np.empty((count, NEIGHBOURS), np.float32)
    matches = np.empty((count, NEIGHBOURS, 3), np.int32)
    for rows in parts:
        views = sketches(thumbnails(rows), len(VIEWS)).swapaxes(0, 1)
        answers = zip(*map(index.of, views, wanted), strict=True)
        cosines, others = (np.concatenate(by_view, 1) for by_view in answers)
        # Each other image counts once, under its best view.
        by_other = np.argsort(4 * others - cosines, 1)
        cosines, others = (np.take_along_axis(v, by_other, 1) for v in (cosines, others))
        spare = (np.diff(others, prepend=-1) == 0) | (others == rows[:, None])
        cosines[spare] = others[spare] = -1
        ranks = np.argsort(-cosines, 1)[:, :NEIGHBOURS]
        best[rows], *match = (
            np.take_along_axis(values, ranks, 1) for values in (cosines, others, turns[by_other])
        )
        matches[rows] = np.stack(np.broadcast_arrays(rows[:, None], *match), 2)
        observer.progress("Finding copies", rows[-1] + 1, count)
        observer.check_stop()
    return best, matches


def in_bursts(crowded: np.ndarray, others: np.ndarray) -> np.ndarray:
    """In a long burst of frames the rivals are copies too, so it needs other evidence.

    It is a crowd whose neighbours are all within it. One of look-alikes runs into the rest.
    """
    linked, rows = Linked(), np.flatnonzero(crowded)
    mutual = crowded[others[rows]] & (others[others[rows]] == rows[:, None, None]).any(2)
    for at, rank in np.argwhere(mutual & (others[rows] > rows[:, None])).tolist():
        linked.join(int(rows[at]), int(others[rows[at], rank]))
    crowds = np.array([*map(linked.leader, range(len(crowded)))])
    crowds = np.where(np.bincount(crowds)[crowds] > 1, crowds, crowds[others[:, 0]])  # stragglers
    sizes = np.bincount(crowds)[crowds]
    closure = np.bincount(crowds, (crowds[others] == crowds[:, None]).mean(1))[crowds] / sizes
    return np.asarray(
        (closure >= BURST_CLOSURE) & (sizes <= MOST_IN_A_BURST * len(crowds)) & crowded[crowds]
    )


def in_parts(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[at : at + size] for at in range(0, len(rows), size)]
