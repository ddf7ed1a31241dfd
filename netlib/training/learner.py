"""A network with all that updates it: one optimizer step at a time, on Accelerate."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor, nn
from torch.profiler import record_function

from netlib.config.settings import Settings
from netlib.data.batches import Batch, examples
from netlib.data.order import DROPOUT_STREAM
from netlib.models.classifier import Head
from netlib.models.cpu.layers import avoid_broken_kernels, use_cpu_layers
from netlib.models.own import is_own
from netlib.runtime.job import Job
from netlib.tasks.task import Task
from netlib.training.graphs import Replayed
from netlib.training.optimizers import Rates, make_optimizer

SYNC_BATCH_NORM_BELOW = 32  # images in one forward pass


class Objective(nn.Module):
    """What Accelerate wraps, so that the network itself is never patched or renamed."""

    class_weights: Tensor

    def __init__(
        self, network: nn.Module, task: Task, class_weights: Tensor, smoothing: float
    ) -> None:
        super().__init__()
        self.network, self._task, self._smoothing = network, task, smoothing
        self.register_buffer("class_weights", class_weights)

    def forward(self, inputs: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The summed loss and the number of right answers."""
        return self._task.loss(
            self.network(inputs), labels, weights, self.class_weights, self._smoothing
        )


class Learner:
    def __init__(
        self, objective: Objective, settings: Settings, job: Job, whole: nn.Module | None = None
    ) -> None:
        """`whole` is the model, if the objective holds only the part of it that is trained."""
        self._settings, self._job, network = settings, job, objective.network
        on_gpu = job.device.type == "cuda"
        per_pass = settings.batch_size / (job.world_size * settings.accumulate)
        if on_gpu and job.world_size > 1 and per_pass < SYNC_BATCH_NORM_BELOW:
            from timm.layers import convert_sync_batchnorm

            convert_sync_batchnorm(network)  # torch's would drop timm's activations
        self.network = network.to(job.device).train()
        if job.device.type == "cpu":
            avoid_broken_kernels(network)
            if not settings.compile and getattr(network, "channels_last", True):
                use_cpu_layers(network)
        self._average = None
        if settings.ema:
            from timm.utils import ModelEmaV3

            self._average = ModelEmaV3(network)

        self._accelerator = _accelerator(settings, job)
        optimizer = make_optimizer(network if whole is None else whole, settings, job.device)
        with warnings.catch_warnings():
            # Accelerate offers DDP's buffer switch only under the name that torch has deprecated.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            self._objective, self._optimizer = self._accelerator.prepare(objective, optimizer)
        self._tally = torch.zeros(2, device=job.device)
        self._eager: list[Callable[..., Any]] = [examples, self._objective]
        self._compiled = self._eager
        if settings.compile:
            self._compiled = [torch.compile(part, dynamic=False) for part in self._eager]
        self._rates = Rates(self._optimizer, job.device)
        # A recording would leave out DDP's hooks, the user's own Python and a profile's phases.
        alone = job.world_size == 1 and not settings.profile
        recordable = on_gpu and alone and not is_own(settings.model)
        self._replayed = Replayed[Batch](job.device) if recordable else None
        self._random = (
            torch.cuda.default_generators[torch.cuda.current_device()]
            if on_gpu
            else torch.default_generator
        )

    def step(self, batch: Batch, step: int, rate: float) -> None:
        """One update. Nothing in it reads from the device."""
        # Seeded by the step, so that a checkpoint needs no random state beyond the seed.
        seeds = np.random.SeedSequence([self._settings.seed, DROPOUT_STREAM, step, self._job.rank])
        self._random.manual_seed(int(seeds.generate_state(1)[0]))
        self._rates.set(rate)
        if self._replayed is None:
            self._learn(batch)
        else:
            self._replayed.call(self._learn, batch)
        if self._average is not None:
            with record_function("optimizer"):
                self._average.decay = min(self._settings.ema, (1 + step) / (10 + step))
                self._average.update(self.network)

    def _learn(self, batch: Batch) -> None:
        accelerator, settings = self._accelerator, self._settings
        # Compiling again for one batch an epoch would never be repaid.
        augment, objective = self._compiled if batch.usual else self._eager
        for piece in batch.pieces:
            last = piece is batch.pieces[-1]
            with contextlib.nullcontext() if last else accelerator.no_sync(self._objective):
                with record_function("data"):
                    augmented = augment(piece, batch.image_size)
                with record_function("forward"):
                    loss, right = objective(*augmented)
                    self._tally += torch.stack([loss.detach(), right.detach()])
                with record_function("backward"):
                    # DDP averages over processes; this makes it the mean over the global batch.
                    accelerator.backward(loss * (self._job.world_size / batch.size))
        with record_function("optimizer"):
            if settings.clip_grad:
                accelerator.clip_grad_norm_(self.network.parameters(), settings.clip_grad)
            self._optimizer.step()
            self._optimizer.zero_grad()

    def set_head(self, weight: Tensor, bias: Tensor) -> None:
        networks = [self.network, *([] if self._average is None else [self._average])]
        for layer in (layer for network in networks for layer in network.modules()):
            if isinstance(layer, Head):
                layer.load_state_dict({"weight": weight, "bias": bias})

    def take_tally(self) -> tuple[float, float]:
        """The summed loss and right answers of all processes since the last call."""
        loss, right = self._accelerator.reduce(self._tally, "sum").tolist()
        self._tally.zero_()
        return loss, right

    def for_scoring(self) -> nn.Module:
        """The network to validate and keep, with the main process's batch-norm statistics."""
        network = self.network if self._average is None else self._average.module
        if self._job.world_size > 1:
            for buffer in network.buffers():
                torch.distributed.broadcast(buffer, 0)
        return network

    def state(self) -> dict[str, Any]:
        scaler, moments = self._accelerator.scaler, self._optimizer.state
        return {
            "network": self.network.state_dict(),
            "average": None if self._average is None else self._average.module.state_dict(),
            "optimizer": {
                name: moments[p] for name, p in self.network.named_parameters() if moments.get(p)
            },
            "scaler": None if scaler is None else scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        if self._average is not None:
            self._average.module.load_state_dict(state["average"])
        if self._accelerator.scaler is not None:
            self._accelerator.scaler.load_state_dict(state["scaler"])
        parameters = [p for group in self._optimizer.param_groups for p in group["params"]]
        stored = {p: state["optimizer"].get(name) for name, p in self.network.named_parameters()}
        moments = {
            at: {
                kind: _laid_out_like(parameter, value) for kind, value in stored[parameter].items()
            }
            for at, parameter in enumerate(parameters)
            if stored[parameter]
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})


def _accelerator(settings: Settings, job: Job) -> Accelerator:
    on_gpu = job.device.type == "cuda"
    ddp = DistributedDataParallelKwargs(
        broadcast_buffers=False,
        gradient_as_bucket_view=True,
        # This also keeps DDP from regrouping gradients after its first step, which with three
        # ranks or more would change the order of sums between a resumed run and an unbroken one.
        # The user's own network may well hold a layer that it never calls.
        find_unused_parameters=is_own(settings.model) or (not on_gpu and job.world_size > 2),
    )
    AcceleratorState._reset_state()  # else a second run in one Python keeps the first's precision
    return Accelerator(
        cpu=not on_gpu,
        mixed_precision="no" if settings.precision == "fp32" else settings.precision,
        gradient_accumulation_steps=1,
        kwargs_handlers=[ddp],
    )


def _laid_out_like(parameter: Tensor, value: Any) -> Any:
    """Fused optimizers walk memory in order, so a moment needs its parameter's strides."""
    if isinstance(value, Tensor) and value.shape == parameter.shape:
        return torch.empty_like(parameter).copy_(value)
    return value
