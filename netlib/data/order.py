"""Which images make up each step: a pure function of the seed and the step."""

import math

import numpy as np

ORDER_STREAM, AUGMENT_STREAM, DROPOUT_STREAM = range(3)


class Order:
    def __init__(
        self, rows: np.ndarray, batch_size: int, seed: int, chances: np.ndarray | None = None
    ) -> None:
        """With `chances`, an epoch draws rows with replacement instead of shuffling them."""
        self._rows, self._seed = rows, seed
        self._chances = None if chances is None else chances / chances.sum()
        self.steps_per_epoch = math.ceil(len(rows) / batch_size)
        self._bounds = [*range(0, len(rows), batch_size), len(rows)]
        # A tiny last batch wrecks batch-norm statistics, so the last two share evenly.
        if self.steps_per_epoch > 1 and len(rows) - self._bounds[-2] < batch_size / 2:
            self._bounds[-2] = (self._bounds[-3] + len(rows) + 1) // 2
        self.usual_size = self._bounds[1]
        self._shuffled = (-1, rows)

    def rows(self, step: int) -> np.ndarray:
        """The global batch of `step`."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        shuffled = self._shuffled
        if shuffled[0] != epoch:
            random = np.random.default_rng([self._seed, ORDER_STREAM, epoch])
            if self._chances is None:
                shuffled = (epoch, random.permutation(self._rows))
            else:
                shuffled = (epoch, random.choice(self._rows, len(self._rows), p=self._chances))
            self._shuffled = shuffled
        return shuffled[1][self._bounds[batch] : self._bounds[batch + 1]]


def share(count: int, part: int, parts: int) -> range:
    """One of `parts` nearly equal, consecutive stretches of `count` items. It may be empty."""
    return range(count * part // parts, count * (part + 1) // parts)


def first_of_each_class(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of `rows` for each class, class after class."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    return rows[np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows]) < count]
