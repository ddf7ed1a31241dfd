"""Running a network over rows, shared among the processes, each row exactly once."""

import numpy as np
import torch
from torch import Tensor, nn

from data.batches import Source
from data.order import share
from netlib.hardware import autocast, inference_batch
from netlib.job import Job
from netlib.settings import Settings


def outputs_for(
    network: nn.Module, source: Source, rows: np.ndarray, settings: Settings, job: Job
) -> Tensor:
    """The outputs in the order of `rows`, on the host of every process.

    `network` is never the DDP wrapper, which would hang on a process with no rows.
    """
    own = share(len(rows), job.rank, job.world_size)
    batch_size = inference_batch(job.device, settings.image_size)
    outputs = []
    network.eval()
    with job.together(), torch.no_grad(), autocast(job.device, settings.precision):
        for inputs in source.in_order(rows[own.start : own.stop], batch_size):
            job.watch.check()
            outputs.append(network(inputs).float())
    gathered = job.gather([torch.cat(outputs).cpu().numpy()] if outputs else [])
    return torch.from_numpy(np.concatenate([array for part in gathered for array in part]))
