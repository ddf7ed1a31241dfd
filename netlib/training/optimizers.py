"""Optimizers, and the learning rate as a pure function of the step."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import nn

from netlib.hardware import native_precision
from netlib.models.classifier import Head
from netlib.settings import Settings

SECOND_MOMENT = {"adam": 0.999, "adamw": 0.99}


def make_optimizer(
    network: nn.Module, settings: Settings, device: torch.device
) -> torch.optim.Optimizer:
    groups = _groups(network, settings)
    if settings.optimizer == "muon":
        return _muon(groups, settings, device)
    fused = device.type in ("cpu", "cuda")
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, settings.lr, momentum=settings.momentum, fused=fused)
    else:
        kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
        betas = (settings.momentum, SECOND_MOMENT[settings.optimizer])
        optimizer = kind(groups, settings.lr, betas, fused=fused)
    if device.type == "cpu":
        _show_kernels_in_memory_order(optimizer)
    return optimizer


def _muon(
    groups: list[dict[str, Any]], settings: Settings, device: torch.device
) -> torch.optim.Optimizer:
    from timm.optim import muon

    # timm's Muon has no option for this and always takes bf16, which crawls where it is emulated.
    dtype = torch.bfloat16 if native_precision(device) == "bf16" else torch.float32
    muon.zeropower_via_newtonschulz = partial(muon.zeropower_via_newtonschulz, dtype=dtype)
    return muon.Muon(
        groups, settings.lr, momentum=settings.momentum, nesterov=True, normalize_spatial=False
    )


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
    members = defaultdict(list)
    for layer in network.modules():
        scale = 1.0 if isinstance(layer, Head) else settings.backbone_lr_scale
        for parameter in layer.parameters(recurse=False):
            if parameter.requires_grad:
                decay = settings.weight_decay if parameter.ndim > 1 else 0.0
                members[scale, decay].append(parameter)
    return [
        {"params": parameters, "lr_scale": scale, "weight_decay": decay}
        for (scale, decay), parameters in members.items()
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
