"""Running out of memory: foreseeing it, trying for it, and what to advise.

Linux promises memory that it does not have, and kills the process that then uses it. On a CPU, a
step that cannot fit must therefore be refused before it is tried.
"""

import contextlib
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from netlib.base.errors import UserError
from netlib.config.settings import Settings
from netlib.data.index import Index
from netlib.data.outline import outline_of
from netlib.models.own import NetworkFunction
from netlib.models.registry import architecture
from netlib.models.spec import Spec
from netlib.runtime.hardware import DTYPES, is_out_of_memory, total_memory
from netlib.runtime.job import Job

ORDINARY_PIXELS = 2**22  # in one pass. Up to here, the estimate is not worth its time
COPIES_IN_TRAINING = 3  # of a weight at the least: itself, its gradient and its momentum
COPIES_TO_COME = 5  # two moments, DDP's buckets, the best weights and their average


def memory_advice(settings: Settings) -> str:
    return (
        f"Try --accumulate {2 * settings.accumulate}, which keeps the batch and the run, or "
        f"--batch-size {max(2, settings.batch_size // 2)} or a smaller --image-size in a new run."
    )


def fits_on_card(step: Callable[[], Tensor], network: nn.Module, job: Job) -> bool:
    """Whether every process has the memory for `step`, which gives a loss. It leaves no trace.

    It is tried before DDP starts, where running out would leave the others waiting for ever.
    """
    buffers = [buffer.clone() for buffer in network.buffers()]
    trained = sum(p.nbytes for p in network.parameters() if p.requires_grad)
    fits = True
    try:
        later = torch.empty(COPIES_TO_COME * trained, dtype=torch.uint8, device=job.device)
        step().backward()
        del later
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        fits = False
    network.zero_grad()
    for buffer, before in zip(network.buffers(), buffers, strict=True):
        buffer.copy_(before)
    if not fits:
        torch.cuda.empty_cache()
    return all(job.gather(fits, slow=True))


def refuse_too_large(
    settings: Settings, function: NetworkFunction | None, index: Index, job: Job
) -> None:
    batch = min(settings.batch_size, len(index.entries) // 2)
    per_pass = max(2, math.ceil(batch / (job.world_size * settings.accumulate)))
    if job.device.type != "cpu" or per_pass * settings.image_size**2 <= ORDINARY_PIXELS:
        return
    channels = outline_of(index).channels
    spec = Spec(
        settings.model, ("", ""), settings.image_size, channels, pretrained=settings.pretrained
    )
    needed = 0
    # Not every network can run without values. The real one then speaks for itself.
    with contextlib.suppress(Exception), torch.device("meta"):
        needed = _least_bytes(_weightless(spec, function), spec, per_pass, settings)
    if needed > (present := total_memory(job.device)):
        raise UserError(
            f"{settings.model} at --image-size {settings.image_size} and --batch-size "
            f"{settings.batch_size} needs over {needed / 1e9:,.0f} GB of memory, and this machine "
            f"has {present / 1e9:,.0f}. {memory_advice(settings)}"
        )


def _weightless(spec: Spec, function: NetworkFunction | None) -> nn.Module:
    if function is not None:
        return function(num_classes=len(spec.classes), in_chans=spec.channels)
    make = architecture(spec.name).body
    assert make is not None
    body = make(spec)
    return nn.Sequential(body.backbone, body.dense)


def _least_bytes(network: nn.Module, spec: Spec, count: int, settings: Settings) -> int:
    weights = sum(parameter.nbytes for parameter in network.parameters())
    if settings.freeze:
        return weights
    images = torch.empty(count, spec.network_channels, spec.image_size, spec.image_size)
    kept: dict[int, Tensor] = {}  # for the backward pass
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.setdefault(id(t), t), lambda t: t):
        network(images)
    values = sum(tensor.numel() for tensor in kept.values() if tensor.grad_fn)
    return (
        COPIES_IN_TRAINING * weights + images.nbytes + values * DTYPES[settings.precision].itemsize
    )
