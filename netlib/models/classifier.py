"""The whole model: normalisation, backbone, hidden dense layers and head."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode

from netlib.models.cpu.layers import use_cpu_layers
from netlib.models.spec import Body, Spec


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, spec: Spec, layout: torch.memory_format) -> None:
        super().__init__()
        self.layout = layout
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            per_channel = torch.tensor(values).expand(spec.network_channels).clone()
            self.register_buffer(name, per_channel[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        # `to` also gives one-channel images channels-last strides, which `contiguous` would not.
        return (images - self.mean).div_(self.std).to(memory_format=self.layout)


class Head(nn.Linear):
    """Always in fp32: half-precision logits are too coarse for ranking and confidence."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):
            return super().forward(features.float())


class InFp32(nn.Module):
    """In place of the head, after a network that ends in logits."""

    def forward(self, logits: Tensor) -> Tensor:
        return logits.float()


class Classifier(nn.Sequential):
    """Float images from 0 to 1, N x C x H x W, to logits."""

    normalise: Normalise
    backbone: nn.Module
    dense: nn.Module
    head: nn.Module

    def __init__(self, spec: Spec, body: Body) -> None:
        super().__init__()
        self.spec = spec
        layout = torch.channels_last if body.channels_last else torch.contiguous_format
        self.normalise = Normalise(spec, layout)
        self.backbone, self.dense = body.backbone, body.dense
        self.head = Head(body.width, len(spec.classes)) if body.width else InFp32()
        if spec.pretrained:  # a random head would send noise into good features
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)
        self._frozen_parts = 0
        if body.channels_last:
            self.to(memory_format=layout)
        self.train()

    def freeze(self, train_dense: bool) -> None:
        self._freeze_below(len(self.parts()) - (2 if train_dense else 1))

    def freeze_stages(self, count: int) -> None:
        self._freeze_below(1 + count)

    def freeze_depthwise(self) -> None:
        for layer in self.backbone.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
                layer.requires_grad_(False)

    def _freeze_below(self, part: int) -> None:
        self._frozen_parts = part
        self.frozen_part().requires_grad_(False)
        self.train()

    def stages(self) -> list[nn.Module]:
        """The backbone as a chain. Only a ConvNeXt is known to be one, and is cut into several."""
        backbone: Any = self.backbone
        if type(backbone).__name__ != "ConvNeXt" or not isinstance(self.head, Head):
            return [backbone]
        first, *middle, last = backbone.stages
        top = nn.Sequential(last, backbone.norm_pre, backbone.head)
        return [nn.Sequential(backbone.stem, first), *middle, top]

    def parts(self) -> list[nn.Module]:
        """One after another, they are the model."""
        return [self.normalise, *self.stages(), self.dense, self.head]

    def frozen_part(self) -> nn.Sequential:
        return nn.Sequential(*self.parts()[: self._frozen_parts])

    def trained_part(self) -> nn.Sequential:
        return nn.Sequential(*self.parts()[self._frozen_parts :])

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.frozen_part().eval()  # keeps its batch-norm statistics too
        for layer in self.backbone.modules():  # as do layers that the user's function froze
            if isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.requires_grad:
                layer.eval()
        return self

    def for_inference(self, dtype: torch.dtype, device: torch.device) -> Self:
        """The fastest copy for this device. It cannot train."""
        model = self.folded(dtype).to(device)
        if device.type == "cpu" and self.channels_last:
            use_cpu_layers(model, fixed_weights=True)
        return model

    def folded(self, dtype: torch.dtype) -> Self:
        """A copy with batch norm folded in and its weights cast for autocast."""
        model = copy_of(self).eval().requires_grad_(False)
        # In timm's networks and the user's, neighbouring layers need not feed each other.
        if isinstance(self.head, Head) and not self.spec.name.startswith("timm/"):
            for parent in list(model.backbone.modules()):
                _fold_batch_norm(parent)
            for layer in (*model.backbone.modules(), *model.dense.modules()):
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    layer.to(dtype)
        return model

    @property
    def channels_last(self) -> bool:
        return self.normalise.layout == torch.channels_last

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def copy_of[Network: nn.Module](network: Network) -> Network:
    """Also of one that holds on to an activation or a derived weight, which torch refuses."""
    with _Detaching():
        return copy.deepcopy(network)


class _Detaching(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **kwargs or {})


def _fold_batch_norm(parent: nn.Module) -> None:
    for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, _BatchNorm):
            assert norm.running_mean is not None and norm.running_var is not None
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight,
                conv.bias,
                norm.running_mean,
                norm.running_var,
                norm.eps,
                norm.weight,
                norm.bias,
            )
            setattr(parent, name, nn.Identity())
