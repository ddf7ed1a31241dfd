"""Using a trained model on new images."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netlib.base.errors import UserError
from netlib.base.parallel import map_ahead
from netlib.data.decode import Chunk, decode_all
from netlib.data.formats.opening import Picture
from netlib.data.index import LABEL_SEPARATOR
from netlib.inference.exported import exported_engine
from netlib.inference.inputs import address_of, pictures_in
from netlib.tasks.answers import MULTI_LABEL

if TYPE_CHECKING:
    from netlib.models.own import NetworkFunction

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
    def __init__(
        self,
        run: str | os.PathLike[str],
        model: "str | NetworkFunction | None" = None,
        gpus: int = 1,
    ) -> None:
        """`run` is a run folder, a model file or an exported .onnx file, which needs no torch.

        Your own network needs its function as `model`. Up to `gpus` cards share the work.
        """
        if (path := Path(run).expanduser()).suffix.lower() == ".onnx":
            if model is not None:
                raise UserError(f"{path} holds its whole network, and needs no --model.")
            self._engine = exported_engine(path)
        else:
            from netlib.inference.trained import open_model, torch_engine

            self._engine = torch_engine(open_model(run, model), gpus)
        self.classes = list(self._engine.classes)
        self.multi_label = self._engine.task == MULTI_LABEL

    def predict(self, images: Any, top_k: int = 1) -> list[Prediction]:
        """One prediction for each path, bytes, Pillow image, array, or image in a folder."""
        return list(self.stream(images, top_k))

    def stream(self, images: Any, top_k: int = 1) -> Iterator[Prediction]:
        """`predict`, a batch at a time, in bounded memory."""
        if not isinstance(top_k, int | np.integer) or top_k < 1:
            raise UserError("--top-k takes a whole number of 1 or more.")
        for paths, chunk, logits in self._scored(pictures_in(images, self._engine.shape.channels)):
            for row, (label, confidence, chances) in enumerate(
                zip(*self._engine.answers(logits), strict=True)
            ):
                if row in chunk.unreadable:
                    yield Prediction(paths[row], "", 0.0, error=chunk.unreadable[row])
                else:
                    places = np.argsort(-chances, kind="stable")[:top_k]
                    top = tuple((self.classes[at], float(chances[at])) for at in places)
                    names = label.split(LABEL_SEPARATOR) if self.multi_label else [label]
                    yield Prediction(
                        paths[row], label, confidence, top, labels=(*filter(None, names),)
                    )

    def _scored(self, pictures: Iterator[Picture]) -> Iterator[tuple[list[str], Chunk, np.ndarray]]:
        engine = self._engine

        def decoded(batch: tuple[Picture, ...]) -> tuple[list[str], Chunk]:
            return [*map(address_of, batch)], decode_all(batch, engine.shape)

        def scored(task: Any) -> tuple[list[str], Chunk, np.ndarray]:
            (paths, chunk), logits_of = task
            return paths, chunk, logits_of(chunk.pixels)

        batches = batched(pictures, min(engine.batch_size, LARGEST_BATCH))
        tasks = zip(map_ahead(decoded, batches, engine.threads), cycle(engine.devices))
        several = len(engine.devices) > 1
        return map_ahead(scored, tasks, len(engine.devices)) if several else map(scored, tasks)
