"""Using a trained model on new images."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from netlib.base.errors import UserError
from netlib.base.parallel import map_ahead
from netlib.data.decode import Chunk, decode_all
from netlib.data.feed import Feed
from netlib.data.formats.opening import Picture
from netlib.data.index import LABEL_SEPARATOR
from netlib.inference.inputs import pictures_in
from netlib.inference.trained import PathLike, open_model, scorer_for, shape_of, task_of
from netlib.models.own import NetworkFunction
from netlib.tasks.multi_label import MultiLabel

LARGEST_BATCH = 64  # so that decoding soon runs ahead of the model


@dataclass(frozen=True)
class Prediction:
    path: str  # empty for an image that was passed in memory
    label: str  # empty when the image is unreadable. Several have semicolons between them
    confidence: float
    top: tuple[tuple[str, float], ...] = ()  # the likeliest labels, best first
    error: str = ""  # why the image is unreadable
    labels: tuple[str, ...] = ()  # each class that is named


class Predictor:
    def __init__(self, run: PathLike, model: str | NetworkFunction | None = None) -> None:
        """`run` is a run folder or a model file. Your own network needs its function as `model`."""
        opened = open_model(run, model)
        self.classes = list(opened.spec.classes)
        self._task = task_of(opened.spec)
        self.multi_label = isinstance(self._task, MultiLabel)
        self._shape, self._scorer = shape_of(opened.spec), scorer_for(opened)

    def predict(self, images: Any, top_k: int = 1) -> list[Prediction]:
        """One prediction for each path, bytes, Pillow image, array, or image in a folder."""
        return list(self.stream(images, top_k))

    def stream(self, images: Any, top_k: int = 1) -> Iterator[Prediction]:
        """`predict`, a batch at a time, in bounded memory."""
        if not isinstance(top_k, int | np.integer) or top_k < 1:
            raise UserError("--top-k takes a whole number of 1 or more.")
        pictures = pictures_in(images, self._shape.channels)
        size = min(self._scorer.batch_size, LARGEST_BATCH)
        batches = iter(lambda: list(islice(pictures, size)), [])
        for paths, chunk in map_ahead(self._decoded, batches, torch.get_num_threads()):
            feed = Feed(chunk.pixels, self._scorer.device, resident=False)
            logits = self._scorer.logits(feed, np.arange(len(paths)))
            best = self._task.probabilities(logits).topk(min(top_k, len(self.classes)))
            ranked = best.indices.tolist(), best.values.tolist()
            answers = zip(paths, *self._task.answers(logits), *ranked, strict=True)
            for row, (path, label, confidence, places, chances) in enumerate(answers):
                if row in chunk.unreadable:
                    yield Prediction(path, "", 0.0, error=chunk.unreadable[row])
                else:
                    top = tuple(zip((self.classes[at] for at in places), chances, strict=True))
                    names = label.split(LABEL_SEPARATOR) if self.multi_label else [label]
                    yield Prediction(path, label, confidence, top, labels=(*filter(None, names),))

    def _decoded(self, batch: list[Picture]) -> tuple[list[str], Chunk]:
        paths = [picture if isinstance(picture, str) else "" for picture in batch]
        return paths, decode_all(batch, self._shape)
