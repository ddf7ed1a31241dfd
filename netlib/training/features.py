"""A frozen backbone's features: computed once, shared out over the processes, and cached."""

import json
import os

import numpy as np
import torch

from data.batches import Source
from data.files import building, digest, stamp, write_text
from netlib.hardware import DTYPES
from netlib.job import Job
from netlib.outputs import output_rounds
from netlib.plan import Plan
from netlib.settings import cache_folder

FEATURES_VERSION = 2  # raise it when the same inputs would give other features


def cached_features(plan: Plan, job: Job) -> np.ndarray:
    """One row for each image of the index, so that any split or seed can reuse them."""
    settings, spec, images = plan.settings, plan.model.spec, plan.dataset.images
    key = digest(
        *(FEATURES_VERSION, images.key, plan.identity.weights, spec.name, spec.mean, spec.std),
        *(settings.train_dense, settings.precision, job.device.type, torch.__version__),
    )
    folder = cache_folder(settings.cache_dir) / "features" / key
    path = folder / "features"
    top = plan.model.trained_part().modules()
    width = next(layer.in_features for layer in top if isinstance(layer, torch.nn.Linear))
    count, row_bytes = len(plan.dataset.labels), 4 * width

    done = min(job.gather(stamp(path)[0] // row_bytes))
    if done >= count:
        job.terminal.say("Features: all from the cache.")
    else:
        job.terminal.say(f"Features: computing {count - done}.")
        with job.together(slow=True), building(folder, job.observer):
            folder.mkdir(exist_ok=True)
            path.touch()
            source = f"{plan.dataset.index.root} through {spec.name} at {spec.image_size} px"
            write_text(folder / "state.json", json.dumps({"source": source}))
        backbone = plan.model.for_inference(DTYPES[settings.precision], job.device).frozen_part()
        pixels = Source(images.pixels, job.device, resident=False)
        for features in output_rounds(backbone, pixels, np.arange(done, count), settings, job):
            # The file only ever grows in order, and every writer puts a row in the same place,
            # so its length says how much is done and jobs may share it without a lock.
            with job.together():
                if job.is_node_main:
                    with path.open("r+b") as file:
                        file.seek(done * row_bytes)
                        file.write(features.data)
                        file.flush()
                        os.fsync(file.fileno())
            done += len(features)
            job.terminal.progress("Features", done, count)
    return np.asarray(np.memmap(path, np.float32, "r", shape=(count, width)))
