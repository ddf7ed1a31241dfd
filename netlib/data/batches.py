"""Training batches on the device: a pure function of the seed and the step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from netlib.data.augment import Augmentation, mix, transform
from netlib.data.feed import Feed, as_input, to_device
from netlib.data.order import AUGMENT_STREAM, Order, share

SMALLEST_PIECE = 2  # batch norm cannot train on one image


class Examples(NamedTuple):
    inputs: Tensor
    labels: Tensor  # N x 1, or N x 2 for mixed images
    weights: Tensor  # like labels. They sum to 1 for each image, and to 0 for padding


class Piece(NamedTuple):
    """The part of a global batch that one forward pass takes, before any arithmetic."""

    stored: Tensor  # as the feed holds them. To be mixed, each is followed by its partner
    labels: Tensor
    counts: Tensor  # N x 1: 1 for an image, 0 for padding
    drawn: dict[str, Tensor]  # the augmentation's parameters, a row for each of `stored`


class Batch(NamedTuple):
    pieces: list[Piece]  # this process's
    size: int  # of the global batch
    usual: bool  # False for a smaller one at an epoch's end
    image_size: int


def examples(piece: Piece, image_size: int) -> Examples:
    """Only tensor operations, so that they can be compiled and recorded with the step."""
    inputs, count = transform(as_input(piece.stored, image_size), piece.drawn), len(piece.labels)
    if "blend" not in piece.drawn:
        return Examples(inputs, piece.labels, piece.counts)
    own = {name: values[:count] for name, values in piece.drawn.items()}
    inputs, foreign = mix(inputs[:-1], inputs[1:], own)
    return Examples(inputs, piece.labels, piece.counts * torch.stack([1 - foreign, foreign], 1))


@dataclass(frozen=True)
class TrainingBatches:
    feed: Feed
    labels: np.ndarray
    order: Order
    augmentation: Augmentation
    image_size: int
    seed: int
    rank: int = 0
    world_size: int = 1
    accumulate: int = 1
    sizes: Sequence[int] = ()  # in place of `image_size`, by epoch

    def between(self, first_step: int, end_step: int) -> Iterator[Batch]:
        return self.feed.ahead(self.at, range(first_step, end_step))

    def at(self, step: int) -> Batch:
        rows = self.order.rows(step)
        sizes, drawn = self.sizes or [self.image_size], {}
        size = sizes[min(step // self.order.steps_per_epoch, len(sizes) - 1)]
        if self.augmentation.active:
            random = np.random.default_rng([self.seed, AUGMENT_STREAM, step])
            drawn = self.augmentation.draw(random, len(rows), size)
        parts = range(self.rank * self.accumulate, (self.rank + 1) * self.accumulate)
        shares = [share(len(rows), part, self.world_size * self.accumulate) for part in parts]
        pieces = [self._piece(rows, drawn, own, size) for own in shares]
        return Batch(pieces, len(rows), len(rows) == self.order.usual_size, size)

    def _piece(
        self, rows: np.ndarray, drawn: dict[str, np.ndarray], own: range, size: int
    ) -> Piece:
        # A share that is too small borrows its neighbours, which then count for nothing.
        places = np.arange(own.start, max(own.stop, own.start + SMALLEST_PIECE))
        counts = self._floats(places < own.stop)[:, None]
        pairs = np.stack([places, places + 1] if "blend" in drawn else [places]) % len(rows)
        labels = to_device(np.ascontiguousarray(self.labels[rows[pairs.T]]), self.feed.device)
        places = np.append(pairs[0], pairs[1:, -1])
        rows, drawn = rows[places], {name: values[places] for name, values in drawn.items()}
        crops = drawn.pop("crop", None)
        stored = self.feed.stored(rows) if crops is None else self.feed.crops(rows, crops, size)
        return Piece(stored, labels, counts, {k: self._floats(v) for k, v in drawn.items()})

    def _floats(self, values: np.ndarray) -> Tensor:
        return to_device(values.astype(np.float32), self.feed.device)
