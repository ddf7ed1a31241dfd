"""Optimizers, and the learning rate as a pure function of the step."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from netlib.config.settings import Settings
from netlib.models.classifier import Classifier, Head
from netlib.models.rates import blocks_from_top
from netlib.runtime.hardware import native_precision
from netlib.training.muon import Muon

SECOND_MOMENT = {"adam": 0.999, "adamw": 0.99}


def make_optimizer(
    network: nn.Module, settings: Settings, device: torch.device
) -> torch.optim.Optimizer:
    groups = _groups(network, settings)
    on_gpu = device.type == "cuda"
    if settings.optimizer == "muon":
        # bf16 crawls where it is emulated.
        dtype = torch.bfloat16 if native_precision(device) == "bf16" else torch.float32
        return Muon(groups, settings.lr, settings.momentum, dtype)
    fused = device.type in ("cpu", "cuda")
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, settings.lr, momentum=settings.momentum, fused=fused)
        if settings.momentum and settings.precision == "fp16":
            optimizer.register_step_pre_hook(_start_momentum_at_zero)
    else:
        kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
        betas = (settings.momentum, SECOND_MOMENT[settings.optimizer])
        optimizer = kind(groups, settings.lr, betas, fused=fused, capturable=on_gpu)
    if device.type == "cpu":
        _show_kernels_in_memory_order(optimizer)
    return optimizer


class Rates:
    """Each group's learning rate. On a GPU it is a tensor, which a recorded step reads afresh."""

    def __init__(self, optimizer: torch.optim.Optimizer, device: torch.device) -> None:
        self._optimizer = optimizer
        self._shares = [group["lr_scale"] for group in optimizer.param_groups]
        self._on_card = None
        if device.type == "cuda":
            self._on_card = torch.tensor([self._shares] * 2).to(device).unbind()

    def set(self, rate: float) -> None:
        rates: Sequence[float | Tensor] = [rate * share for share in self._shares]
        if self._on_card:
            rates = torch.mul(self._on_card[0], rate, out=self._on_card[1]).unbind()
        for group, own in zip(self._optimizer.param_groups, rates, strict=True):
            group["lr"] = own


def _start_momentum_at_zero(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Fused SGD leaves that to its first step. If fp16 skips it, stray memory is the momentum."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None and not optimizer.state[parameter]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _show_kernels_in_memory_order(optimizer: torch.optim.Optimizer) -> None:
    """A fused CPU step transposes every channels-last gradient, which can take longer than the
    update. The update is elementwise, so it may as well see views that need no transposing."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    kernels = [p for p in parameters if p.ndim == 4 and not p.is_contiguous()]

    def permute(*order: int) -> None:
        for kernel in kernels:
            for tensor in (kernel, kernel.grad, *optimizer.state.get(kernel, {}).values()):
                if tensor is not None and tensor.ndim == 4:
                    tensor.data = tensor.data.permute(order)

    optimizer.register_step_pre_hook(lambda *_: permute(0, 2, 3, 1))
    optimizer.register_step_post_hook(lambda *_: permute(0, 3, 1, 2))


def _groups(network: nn.Module, settings: Settings) -> list[dict[str, Any]]:
    """As few as the rates and decays allow, since each costs its own kernels."""
    decaying = isinstance(network, Classifier) and settings.layer_decay != 1
    blocks = blocks_from_top(network.get_submodule("backbone")) if decaying else {}
    groups = defaultdict(list)
    for part in network if isinstance(network, nn.Sequential) else [network]:
        scale = 1.0 if isinstance(part, Head) else settings.backbone_lr_scale
        for name, parameter in part.named_parameters():
            plain = parameter.ndim <= 1 or name.endswith(".bias")
            decay = 0.0 if plain else settings.weight_decay
            if parameter.requires_grad:
                share = scale * settings.layer_decay ** blocks.get(parameter, 0)
                groups[share, decay].append(parameter)
    return [
        {"params": members, "lr_scale": share, "weight_decay": decay}
        for (share, decay), members in groups.items()
    ]


def learning_rate(settings: Settings, step: int, steps_per_epoch: int) -> float:
    elapsed = (step + 0.5) / (settings.epochs * steps_per_epoch)
    if elapsed < settings.warmup:
        return settings.lr * elapsed / settings.warmup
    fallen = (elapsed - settings.warmup) / (1 - settings.warmup)
    factors = {
        "onecycle": 1 - fallen,
        "cosine": (1 + math.cos(math.pi * fallen)) / 2,
        "step": 0.1 ** (step // steps_per_epoch // settings.step_epochs),
        "constant": 1.0,
    }
    return settings.lr * factors[settings.schedule]
