"""Opening a trained model on this machine's best device."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import torch

from netlib.base.errors import UserError
from netlib.base.observer import SILENT, Observer
from netlib.base.run_files import model_file
from netlib.data.decode import Shape
from netlib.data.feed import Feed
from netlib.inference.engine import Engine
from netlib.inference.scorer import Scorer
from netlib.models.classifier import Classifier
from netlib.models.own import NetworkFunction, find_function
from netlib.models.saved import load_model
from netlib.models.spec import Spec
from netlib.runtime.hardware import best_device, native_precision
from netlib.runtime.team import Team
from netlib.tasks.known import TASKS
from netlib.tasks.task import Task

PathLike = str | os.PathLike[str]


def open_model(run: PathLike, function: str | NetworkFunction | None = None) -> Classifier:
    """From a run folder or a lone model file. The user's own network needs its `function`."""
    if Path(run).suffix.lower() == ".onnx":
        raise UserError(f"Only predict takes an exported model. Name the run that {run} came from.")
    file = model_file(Path(run).expanduser())
    with torch.random.fork_rng([]):  # building draws weights, which must not cost the caller any
        return load_model(file, find_function(function) if function is not None else None)


def scorer_for(
    model: Classifier, observer: Observer = SILENT, device: torch.device | None = None
) -> Scorer:
    device = device or best_device()
    # The precision of training reproduces its predictions, but only native ones are fast.
    native = (native_precision(device), "fp16" * (device.type == "cuda"))
    precision = model.spec.precision if model.spec.precision in native else "fp32"
    return Scorer.of(model, Team(device, observer), precision)


def torch_engine(model: Classifier, most_gpus: int) -> Engine:
    count, spec = min(most_gpus, torch.cuda.device_count()), model.spec
    devices = [torch.device("cuda", at) for at in range(count)] if count > 1 else [best_device()]
    scorers = [scorer_for(model, device=device) for device in devices]

    def logits(scorer: Scorer, pixels: np.ndarray) -> np.ndarray:
        feed = Feed(pixels, scorer.device, resident=False)
        return scorer.logits(feed, np.arange(len(pixels))).numpy()

    sizes = shape_of(spec), scorers[0].batch_size, torch.get_num_threads()
    runs = [partial(logits, scorer) for scorer in scorers]
    return Engine(spec.classes, spec.task, spec.thresholds, *sizes, runs)


def shape_of(spec: Spec) -> Shape:
    sizes = spec.image_size, spec.channels
    return Shape(*sizes, spec.fit, spec.white, spec.interpolation, spec.black, spec.decoding)


def task_of(spec: Spec, targets: np.ndarray | None = None) -> Task:
    return TASKS[spec.task](spec.classes, targets, spec.thresholds)
