"""What a pretrained backbone says about the rates at which its layers can learn."""

from typing import NamedTuple

import torch
from torch import nn

# For torchvision's networks and ours. timm's name their own blocks.
BLOCKS = {
    "stem": r"^(?:conv1|bn1)",
    "blocks": [(r"^layer(\d+)\.(\d+)", None), (r"^(?:features\.)?(\d+)", None)],
}


class Build(NamedTuple):
    weight_size: float  # the root mean square of a typical layer's weights
    attention: bool
    staged: bool  # it can be cut into stages


def build_of(backbone: nn.Module, staged: bool) -> Build:
    sizes = [p.detach().norm() / p.numel() ** 0.5 for p in backbone.parameters() if p.ndim > 1]
    attention = any("Attention" in type(layer).__name__ for layer in backbone.modules())
    return Build(float(torch.stack(sizes).median()), attention, staged)


def blocks_from_top(backbone: nn.Module) -> dict[nn.Parameter, int]:
    """For each parameter, the number of blocks that come after its own."""
    from timm.models import group_parameters

    matcher = getattr(backbone, "group_matcher", lambda: BLOCKS)()
    places = group_parameters(backbone, matcher, reverse=True)
    top = max(places.values())
    return {p: top - places.get(name, top) for name, p in backbone.named_parameters()}
