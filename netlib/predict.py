"""Using a trained model on new images."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from data.batches import as_input, to_device
from data.cache import decode_files
from data.decode import Shape
from data.errors import UserError
from data.parallel import map_ahead
from data.walk import RUN_MARKER, image_names
from netlib.hardware import DTYPES, autocast, best_device, inference_batch, native_precision
from netlib.models.classifier import Classifier
from netlib.models.saved import load_model
from netlib.run_folder import MODEL

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str  # empty when the file is unreadable
    confidence: float
    top: tuple[tuple[str, float], ...] = ()  # the likeliest labels, best first
    error: str = ""  # why the file is unreadable


def open_model(run: PathLike) -> Classifier:
    """From a run folder or a lone model file."""
    path = Path(run).expanduser()
    file = path / MODEL if path.is_dir() else path
    if not file.is_file() and (path / RUN_MARKER).exists():
        raise UserError(f"{path} has not finished. Run its training command again to resume it.")
    if not file.is_file():
        raise UserError(f"{path} is neither a finished run folder nor a {MODEL} file.")
    return load_model(file)


class Predictor:
    def __init__(self, run: PathLike) -> None:
        model, self._device = open_model(run), best_device()
        spec = self.spec = model.spec
        self.classes = list(spec.classes)
        self.shape = Shape(spec.image_size, spec.channels, spec.fit, spec.white)
        self.batch_size = inference_batch(self._device, spec.image_size)
        # The precision of training reproduces its predictions, but only native ones are fast.
        native = spec.precision in (
            native_precision(self._device),
            "fp16" * (self._device.type == "cuda"),
        )
        self._precision = spec.precision if native else "fp32"
        self._model = model.for_inference(DTYPES[self._precision], self._device)

    def predict(self, paths: PathLike | Iterable[PathLike], top_k: int = 1) -> list[Prediction]:
        """One prediction for each file, and for each image below each folder."""
        return list(self.stream(image_files(paths), top_k))

    def stream(self, files: list[str], top_k: int = 1) -> Iterator[Prediction]:
        for batch, logits, unreadable in self.scored(files):
            best = logits.softmax(1).topk(min(top_k, len(self.classes)))
            answers = zip(batch, best.indices.tolist(), best.values.tolist(), strict=True)
            for row, (path, places, chances) in enumerate(answers):
                if row in unreadable:
                    yield Prediction(path, "", 0.0, error=unreadable[row])
                else:
                    top = tuple(zip((self.classes[at] for at in places), chances, strict=True))
                    yield Prediction(path, *top[0], top)

    def scored(self, files: list[str]) -> Iterator[tuple[list[str], Tensor, dict[int, str]]]:
        """Batches of files with their logits, and which of them are unreadable."""
        size = min(self.batch_size, 64)
        batches = [files[at : at + size] for at in range(0, len(files), size)]
        threads = torch.get_num_threads()
        decoded = map_ahead(lambda batch: decode_files(batch, self.shape), batches, threads)
        for batch, (pixels, _, unreadable) in zip(batches, decoded, strict=True):
            yield batch, self.logits(pixels), unreadable

    def logits(self, pixels: np.ndarray) -> Tensor:
        """Calibrated, for uint8 N x H x W x C pixels of the model's shape."""
        with torch.inference_mode(), autocast(self._device, self._precision):
            logits: Tensor = self._model(as_input(to_device(pixels, self._device)))
        return logits.cpu() / self.spec.temperature


def image_files(paths: PathLike | Iterable[PathLike]) -> list[str]:
    files = []
    for path in map(os.path.expanduser, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if os.path.isdir(path):
            files += [os.path.join(path, name) for name in image_names(Path(path))]
        else:
            files.append(path)
    return files
