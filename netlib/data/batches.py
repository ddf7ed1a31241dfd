"""Training batches on the device: a pure function of the seed and the step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from netlib.data.augment import Augmentation, mix, transform
from netlib.data.feed import Feed, to_device
from netlib.data.order import AUGMENT_STREAM, Order, share

SMALLEST_PIECE = 2  # batch norm cannot train on one image


class Piece(NamedTuple):
    """The part of a global batch that one forward pass takes."""

    inputs: Tensor
    labels: Tensor  # N x 1, or N x 2 for mixed images
    weights: Tensor  # like labels. They sum to 1 for each image, and to 0 for padding


class Batch(NamedTuple):
    pieces: list[Piece]  # this process's
    size: int  # of the global batch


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

    def between(self, first_step: int, end_step: int) -> Iterator[Batch]:
        return self.feed.ahead(self.at, range(first_step, end_step))

    def at(self, step: int) -> Batch:
        rows = self.order.rows(step)
        drawn = {}
        if self.augmentation.active:
            random = np.random.default_rng([self.seed, AUGMENT_STREAM, step])
            drawn = self.augmentation.draw(random, len(rows), self.image_size)
        parts = range(self.rank * self.accumulate, (self.rank + 1) * self.accumulate)
        shares = [share(len(rows), part, self.world_size * self.accumulate) for part in parts]
        return Batch([self._piece(rows, drawn, own) for own in shares], len(rows))

    def _piece(self, rows: np.ndarray, drawn: dict[str, np.ndarray], own: range) -> Piece:
        # A share that is too small borrows its neighbours, which then count for nothing.
        places = np.arange(own.start, max(own.stop, own.start + SMALLEST_PIECE))
        weights = self._floats(places < own.stop)[:, None]
        places = places % len(rows)
        inputs, parameters = self._augmented(rows, drawn, places)
        labels = self.labels[rows[places], None]
        if "blend" in drawn:
            partners = (places + 1) % len(rows)
            inputs, foreign = mix(inputs, self._augmented(rows, drawn, partners)[0], parameters)
            labels = np.concatenate([labels, self.labels[rows[partners], None]], 1)
            weights = weights * torch.stack([1 - foreign, foreign], 1)
        return Piece(inputs, to_device(labels, self.feed.device), weights)

    def _augmented(
        self, rows: np.ndarray, drawn: dict[str, np.ndarray], places: np.ndarray
    ) -> tuple[Tensor, dict[str, Tensor]]:
        parameters = {name: self._floats(values[places]) for name, values in drawn.items()}
        return transform(self.feed.read(rows[places]), parameters), parameters

    def _floats(self, values: np.ndarray) -> Tensor:
        return to_device(values.astype(np.float32), self.feed.device)
