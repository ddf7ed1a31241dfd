"""TrivialAugment (Müller and Hutter): each image gets one of fourteen changes, at any strength.

The strengths are those of its wide form. Every image passes through every operation, mostly at a
neutral setting, so that a batch needs no branch and can be compiled and recorded.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

CHANGES = (
    "none shear_x shear_y shift_x shift_y rotate brightness contrast saturation sharpness "
    "posterize solarize autocontrast equalize"
).split()
MOST_FACTOR, MOST_DEGREES, MOST_SHIFT, MOST_LOST_BITS = 0.99, 135, 1 / 7, 6
COUNTED_SIDE = 64  # a larger image's histogram is of a sample of its pixels


class Drawn(NamedTuple):
    warp: np.ndarray  # N x 3 x 3, from output back to input
    jitter: np.ndarray
    tone: np.ndarray  # sharpness, step between levels, level that inverts, and two switches


def draw(random: np.random.Generator, count: int, chance: float) -> Drawn:
    kinds = random.integers(len(CHANGES), size=count) * (random.random(count) < chance)
    strengths = random.uniform(-1, 1, count)
    of = {name: strengths * (kinds == kind) for kind, name in enumerate(CHANGES)}
    angles, (zero, one) = np.radians(MOST_DEGREES * of["rotate"]), np.indices((2, count))[0]
    cos, sin = np.cos(angles), np.sin(angles)
    warp = [
        [cos, sin + MOST_FACTOR * of["shear_x"], 2 * MOST_SHIFT * of["shift_x"]],
        [MOST_FACTOR * of["shear_y"] - sin, cos, 2 * MOST_SHIFT * of["shift_y"]],
        [zero, zero, one],
    ]
    factors = 1 + MOST_FACTOR * np.stack([of[n] for n in ("brightness", "contrast", "saturation")])
    tone = [
        1 + MOST_FACTOR * of["sharpness"],
        2 ** (MOST_LOST_BITS * abs(of["posterize"])).round(),
        256 * (1 - abs(of["solarize"])),
        of["autocontrast"] != 0,
        of["equalize"] != 0,
    ]
    return Drawn(np.array(warp).transpose(2, 0, 1), factors.T, np.stack(tone, 1))


def retone(images: Tensor, tone: Tensor) -> Tensor:
    """The four changes that map levels to levels, as one table for each channel. Then sharpness."""
    sharpness, step, inverted, stretching, equalising = tone.T[:, :, None, None]
    levels, values = (images * 255).round().long(), torch.arange(256.0, device=images.device)
    stride = max(1, images.shape[-1] // COUNTED_SIDE)
    sample = levels[..., ::stride, ::stride].flatten(2)
    counts = images.new_zeros(*images.shape[:2], 256)
    counts = counts.scatter_add(2, sample, torch.ones_like(sample, dtype=counts.dtype))
    low, high, below = sample.amin(2, True), sample.amax(2, True), counts.cumsum(2) - counts

    table = torch.where(values < inverted, (values / step).floor() * step, 255 - values) / 255
    table = torch.where((stretching > 0) & (high > low), (values - low) / (high - low), table)
    table = torch.where((equalising > 0) & (high > low), below / below.gather(2, high), table)
    images = table.clamp(0, 1).gather(2, levels.flatten(2)).view(images.shape)

    around = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    return torch.lerp((9 * around + 4 * images) / 13, images, sharpness[..., None]).clamp_(0, 1)
