"""Running a network over rows, shared among the processes, each row exactly once."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from data.batches import Source
from data.order import share
from netlib.hardware import autocast, inference_batch
from netlib.job import Job
from netlib.settings import Settings

BATCHES_PER_ROUND = 16


def outputs_for(
    network: nn.Module, source: Source, rows: np.ndarray, settings: Settings, job: Job
) -> Tensor:
    """The outputs in the order of `rows`, on the host of every process."""
    return torch.from_numpy(np.concatenate([*output_rounds(network, source, rows, settings, job)]))


def output_rounds(
    network: nn.Module, source: Source, rows: np.ndarray, settings: Settings, job: Job
) -> Iterator[np.ndarray]:
    """`outputs_for`, a few batches at a time, so that a process that hangs is soon missed.

    `network` is never the DDP wrapper, which would hang on a process with no rows.
    """
    batch_size = inference_batch(job.device, settings.image_size)
    stride = BATCHES_PER_ROUND * batch_size * job.world_size
    network.eval()
    for part in np.split(rows, range(stride, len(rows), stride)):
        own, outputs = share(len(part), job.rank, job.world_size), []
        with job.together(), torch.no_grad(), autocast(job.device, settings.precision):
            for inputs in source.in_order(part[own.start : own.stop], batch_size):
                job.watch.check()
                outputs.append(network(inputs).float())
        gathered = job.gather([torch.cat(outputs).cpu().numpy()] if outputs else [])
        yield np.concatenate([array for arrays in gathered for array in arrays])
