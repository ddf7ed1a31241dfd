"""Stochastic depth (Huang et al.): in training, each image skips some residual blocks."""

from functools import partial

from torch import Tensor, nn

from netlib.base.errors import UserError
from netlib.models.classifier import Classifier
from netlib.models.own import is_own


def drop_paths(model: Classifier, last_chance: float) -> None:
    """The chance rises from 0 in the first block. timm's networks were built with it."""
    name, layers = model.spec.name, [*model.modules()]
    if name.startswith("timm/") and any(type(layer).__name__ == "DropPath" for layer in layers):
        return
    if is_own(name) or not name.startswith("resnet"):
        raise UserError(f"--drop-path is for ResNets and timm's residual networks, not {name}.")
    blocks = [layer for layer in layers if hasattr(layer, "downsample")]
    for place, block in enumerate(blocks):
        norms = [part for part in block.children() if isinstance(part, nn.BatchNorm2d)]
        norms[-1].register_forward_hook(partial(_dropped, last_chance * place / (len(blocks) - 1)))


def _dropped(chance: float, layer: nn.Module, _: object, output: Tensor) -> Tensor:
    from torchvision.ops import stochastic_depth

    dropped: Tensor = stochastic_depth(output, chance, "row", layer.training)
    return dropped
