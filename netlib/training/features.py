"""A frozen backbone's features: computed once, shared out over the processes, and cached."""

import json
import os
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from netlib.base.files import building, digest, stamp, write_text, writing_to
from netlib.config.settings import cache_folder
from netlib.data.feed import Feed
from netlib.inference.scorer import Scorer
from netlib.models.classifier import Classifier
from netlib.runtime.hardware import DTYPES
from netlib.runtime.job import Job
from netlib.training.setup import Setup

FEATURES_VERSION = 2  # raise it when the same inputs would give other features


def cached_features(setup: Setup, model: Classifier, job: Job) -> np.ndarray:
    """What the frozen part hands to the trained one."""
    top = model.trained_part().modules()
    width = next(layer.in_features for layer in top if isinstance(layer, torch.nn.Linear))
    return cached_outputs(setup, model, job, Classifier.frozen_part, width)


def cached_outputs(
    setup: Setup, model: Classifier, job: Job, part: Callable[[Classifier], nn.Module], width: int
) -> np.ndarray:
    """One row for each image of the index, so that any split or seed can reuse them."""
    settings, spec, images = setup.settings, setup.spec, setup.dataset.images
    key = digest(
        *(
            FEATURES_VERSION,
            images.identity,
            setup.start.fingerprint(model),
            part.__name__,
            spec.name,
            spec.image_size,
            spec.mean,
            spec.std,
        ),
        *(settings.train_dense, settings.precision, job.device.type, torch.__version__),
    )
    folder = cache_folder(settings.cache_dir) / "features" / key
    path = folder / "features"
    count, row_bytes = len(setup.dataset.labels), 4 * width

    done = min(job.gather(stamp(path)[0] // row_bytes))
    if done >= count:
        job.terminal.say("Features: all from the cache.")
    else:
        job.terminal.say(f"Features: computing {count - done}.")
        with job.together(slow=True), building(folder, job.observer):
            folder.mkdir(exist_ok=True)
            path.touch()
            source = f"{setup.dataset.index.root} through {spec.name} at {spec.image_size} px"
            write_text(folder / "state.json", json.dumps({"source": source}))
        backbone = part(model.for_inference(DTYPES[settings.precision], job.device))
        scorer = Scorer(backbone, job, settings.precision, spec.image_size)
        pixels = Feed(images.pixels, job.device, resident=False, size=spec.image_size)
        for features in scorer.rounds(pixels, np.arange(done, count)):
            # The file only ever grows in order, and every writer puts a row in the same place,
            # so its length says how much is done and jobs may share it without a lock.
            with job.together():
                if job.is_node_main:
                    with writing_to(path), path.open("r+b") as file:
                        file.seek(done * row_bytes)
                        file.write(features.numpy().data)
                        file.flush()
                        os.fsync(file.fileno())
            done += len(features)
            job.terminal.progress("Features", done, count)
    return np.asarray(np.memmap(path, np.float32, "r", shape=(count, width)))
