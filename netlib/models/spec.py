"""The description from which a classifier is built, saved and rebuilt."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]  # mean and deviation by channel
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Spec:
    name: str
    classes: tuple[str, ...]
    image_size: int
    channels: int  # of the images; a pretrained network spreads grey over its three
    fit: str = "stretch"
    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (0.5,)
    pretrained: bool = False
    precision: str = "fp32"
    temperature: float = 1.0  # logits are divided by it to give calibrated confidence
    white: float = 0.0  # of the training images that had over 8 bits
    task: str = "single-label"
    interpolation: str = "bilinear"
    views: int = 1  # flipped views of an image, over which the logits are averaged
    black: float = 0.0  # below 0 where those images had negative values
    decoding: str = "rough"
    drop_path: float = 0.0  # in training only, and so not saved
    thresholds: tuple[float, ...] = ()  # multi-label: the chance from which each class is named

    @property
    def network_channels(self) -> int:
        return 3 if self.pretrained and self.channels == 1 else self.channels


class Body(NamedTuple):
    """A network without its last layer."""

    backbone: nn.Module  # images to flat features
    dense: nn.Module  # the hidden dense layers, if any
    width: int  # of what comes out; 0 for a network that ends in logits of its own
    channels_last: bool = True  # it can take that memory layout, which is faster
