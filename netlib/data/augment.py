"""Augmentation of a whole batch on its device, with each image's own random parameters.

Parameters are drawn on the host for the global batch, so they do not depend on how it is shared
among processes. Images are float N x C x H x W, from 0 to 1.
"""

from dataclasses import astuple, dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from netlib.data import trivial

LUMA = (0.2989, 0.587, 0.114)
ERASED_AREA = (0.02, 0.25)

Parameters = dict[str, np.ndarray]  # each with one row per image


@dataclass(frozen=True)
class Augmentation:
    hflip: float = 0
    vflip: float = 0
    rotate: float = 0
    shift: float = 0
    scale: float = 0
    jitter: float = 0
    hue: float = 0
    erase: float = 0
    mixup: float = 0
    cutmix: float = 0
    transpose: float = 0
    crop: float = 0
    trivial_augment: float = 0

    @property
    def active(self) -> bool:
        return any(astuple(self))

    def draw(self, random: np.random.Generator, count: int, size: int) -> Parameters:
        def within(limit: float, *shape: int) -> np.ndarray:
            return random.uniform(-limit, limit, (count, *shape))

        drawn = {}
        if self.hflip or self.vflip or self.transpose or self.rotate or self.shift or self.scale:
            flips = random.random((count, 2)) < (self.hflip, self.vflip)
            # Whole pixels, so that a shift alone does not blur.
            shift = within(self.shift * size, 2).round()
            drawn["warp"] = warp_matrices(
                flips, within(self.rotate), shift, 1 + within(self.scale), size
            )
        if self.transpose:
            swapped = random.random(count) < self.transpose
            drawn["warp"][swapped] = drawn["warp"][swapped, ::-1]
        if self.jitter:
            drawn["jitter"] = 1 + within(self.jitter, 3)
        if self.hue:
            drawn["hue"] = within(self.hue)
        if self.erase:
            area = random.uniform(*ERASED_AREA, count) * (random.random(count) < self.erase)
            drawn["erase"] = _boxes(random, area, np.exp(within(1.0)), size)
        if self.mixup or self.cutmix:
            cut = random.random(count) < bool(self.cutmix) / (bool(self.mixup) + bool(self.cutmix))
            alpha = np.where(cut, self.cutmix, self.mixup)
            foreign = random.beta(alpha, alpha)
            drawn["blend"] = foreign * ~cut
            drawn["paste"] = _boxes(random, foreign * cut, np.ones(count), size)
        if self.crop:  # the feed takes these, since it alone has the whole image
            drawn["crop"] = np.c_[np.full(count, self.crop), random.random((count, 4))]
        if self.trivial_augment:
            warp, factors, drawn["tone"] = trivial.draw(random, count, self.trivial_augment)
            drawn["warp"] = drawn.get("warp", np.eye(2, 3)) @ warp
            drawn["jitter"] = drawn.get("jitter", 1) * factors
        return drawn


def warp_matrices(
    flips: np.ndarray, degrees: np.ndarray, shift: np.ndarray, zoom: np.ndarray, size: int
) -> np.ndarray:
    """For flip, then zoom and clockwise turn, then shift: the map from output back to input."""
    cos, sin = np.cos(np.radians(degrees)) / zoom, np.sin(np.radians(degrees)) / zoom
    linear = np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2)
    linear *= np.where(flips, -1, 1)[:, :, None]
    return np.concatenate([linear, -linear @ (2 * shift / size)[:, :, None]], 2)


def _boxes(
    random: np.random.Generator, area: np.ndarray, aspect: np.ndarray, size: int
) -> np.ndarray:
    """Rows of top, left, bottom, right, each box wholly inside the image."""
    sides = (
        (size * np.sqrt(area[:, None] * np.stack([aspect, 1 / aspect], 1))).round().clip(0, size)
    )
    corner = np.floor(random.random(sides.shape) * (size - sides + 1))
    return np.concatenate([corner, corner + sides], 1)


def transform(images: Tensor, drawn: dict[str, Tensor]) -> Tensor:
    """Apply all that concerns one image alone."""
    if "tone" in drawn:
        images = trivial.retone(images, drawn["tone"])
    if "jitter" in drawn:
        images = jitter(images, drawn["jitter"])
    if "hue" in drawn and images.shape[1] == 3:
        images = turn_hue(images, drawn["hue"])
    if "warp" in drawn:
        images = warp(images, drawn["warp"])
    if "erase" in drawn:
        images = images.masked_fill(_inside(drawn["erase"], images.shape[-1]), 0)
    return images


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    # One broadcast sum makes the grid several times faster than affine_grid's batched matmul.
    size = images.shape[-1]
    centres = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    by_column, by_row, offset = matrices[..., None, None].unbind(2)
    grid = offset.addcmul(centres[:, None], by_row).addcmul(centres, by_column)
    return functional.grid_sample(images, grid.permute(0, 2, 3, 1), align_corners=False)


def jitter(images: Tensor, factors: Tensor) -> Tensor:
    """Scale brightness, contrast and saturation, in that order."""
    brightness, contrast, saturation = factors.T[:, :, None, None, None]
    images = (images.contiguous() * brightness).clamp_(0, 1)
    mean = _grey(images).mean((2, 3), keepdim=True)
    images = images.mul_(contrast).add_(mean * (1 - contrast)).clamp_(0, 1)
    if images.shape[1] != 3:
        return images
    grey = _grey(images).mul_(1 - saturation)
    return images.mul_(saturation).add_(grey).clamp_(0, 1)


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.contiguous().unbind(1)
    high = torch.maximum(red, green).maximum(blue)
    span = high - torch.minimum(red, green).minimum(blue)
    from_others = torch.where(high == green, blue - red + 2 * span, red - green + 4 * span)
    sector = torch.where(high == red, green - blue, from_others) / span.clamp(min=1e-9)
    sector += 6 * turns[:, None, None]
    distances = ((sector + offset) % 6 for offset in (5, 3, 1))
    return torch.stack([high - span * k.minimum(4 - k).clamp_(0, 1) for k in distances], 1)


def mix(images: Tensor, partners: Tensor, drawn: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Mixup or cutmix with each image's partner. Also gives the partner's share of the label."""
    pasted = _inside(drawn["paste"], images.shape[-1])
    weight = torch.where(pasted, 1.0, drawn["blend"][:, None, None, None])
    return torch.lerp(images, partners, weight), weight.mean((1, 2, 3))


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images
    red, green, blue = images.split(1, dim=1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def _inside(boxes: Tensor, size: int) -> Tensor:
    at = torch.arange(size, device=boxes.device)
    along = (at >= boxes[:, :2, None]) & (at < boxes[:, 2:, None])
    return (along[:, 0, :, None] & along[:, 1, None, :])[:, None]
