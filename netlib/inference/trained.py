"""Opening a trained model on this machine's best device."""

import os
from pathlib import Path

import numpy as np
import torch

from netlib.base.observer import SILENT, Observer
from netlib.base.run_files import model_file
from netlib.data.decode import Shape
from netlib.inference.scorer import Scorer
from netlib.models.classifier import Classifier
from netlib.models.own import NetworkFunction, find_function
from netlib.models.saved import load_model
from netlib.models.spec import Spec
from netlib.runtime.hardware import best_device, native_precision
from netlib.runtime.team import Team
from netlib.tasks import TASKS
from netlib.tasks.task import Task

PathLike = str | os.PathLike[str]


def open_model(run: PathLike, function: str | NetworkFunction | None = None) -> Classifier:
    """From a run folder or a lone model file. The user's own network needs its `function`."""
    file = model_file(Path(run).expanduser())
    with torch.random.fork_rng([]):  # building draws weights, which must not cost the caller any
        return load_model(file, find_function(function) if function is not None else None)


def scorer_for(model: Classifier, observer: Observer = SILENT) -> Scorer:
    device = best_device()
    # The precision of training reproduces its predictions, but only native ones are fast.
    native = (native_precision(device), "fp16" * (device.type == "cuda"))
    precision = model.spec.precision if model.spec.precision in native else "fp32"
    return Scorer.of(model, Team(device, observer), precision)


def shape_of(spec: Spec) -> Shape:
    sizes = spec.image_size, spec.channels
    return Shape(*sizes, spec.fit, spec.white, spec.interpolation, spec.black)


def task_of(spec: Spec, targets: np.ndarray | None = None) -> Task:
    return TASKS[spec.task](spec.classes, targets, spec.thresholds)
