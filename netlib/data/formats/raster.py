"""Pixels that Pillow cannot hold: any number of bands, of any kind of number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

BIT_DEPTHS = (0, 2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 32)  # below 8 only for floats
OVERSHOOT = 0.3  # the share of their range by which a sharp resize can take floats past it
OVERSHOOTING_SHARE = 0.1  # of an image's values, at the most
STRAY_SHARE, STRAY_COUNT = 1e-4, 2  # of an image's values: hot pixels, which set no scale
SIGNED_SHARE = 0.01
NO_DATA = (-9999, -32768)  # as maps mark it


class Unreadable(Exception):
    """The file gives no image. The message says why."""


class Scale(NamedTuple):
    """The values that become 0 and 255. Both are 0 for 8-bit images, which need no scale."""

    black: float = 0.0
    white: float = 0.0


@dataclass(frozen=True)
class Raster:
    width: int
    height: int
    bands: int
    read: Callable[[], np.ndarray]  # height x width x bands
    rgb: bool = False  # the first three bands are what a viewer shows
    alpha: bool = False  # the last band is marked as transparency
    inverted: bool = False  # low values are bright
    orientation: int = 1  # as in EXIF
    scale: Scale | None = None  # where the picture states its own

    @classmethod
    def of(cls, values: np.ndarray, bands: int = 0) -> Self:
        """The bands are at the end of the shape that has `bands` of them, or else the shorter."""
        if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "buif":
            raise Unreadable(f"an array of shape {values.shape} is not one image")
        values = np.atleast_3d(
            values.astype(np.uint8) * np.uint8(255) if values.dtype == bool else values
        )
        first, _, last = values.shape
        if last not in (bands, 1, 3, 4) and (first == bands or first < last):
            values = values.transpose(1, 2, 0)
        height, width, count = values.shape
        return cls(width, height, count, lambda: values, rgb=count == 4, alpha=count in (2, 4))

    @cached_property
    def values(self) -> np.ndarray:
        return self.read().reshape(self.height, self.width, self.bands)

    @property
    def channels(self) -> int:
        """Writers mark any fourth band as alpha. Real transparency is mostly all or nothing."""
        if not self.alpha:
            return self.bands
        last = self.values[..., -1]
        opaque = (last == _opaque(last)).mean()
        return self.bands - int(opaque > 0 and opaque + (last == 0).mean() > 0.5)

    def eight_bit(self, channels: int, scale: Scale) -> tuple[np.ndarray, Scale]:
        """All bands if there are `channels` of them, else what a viewer shows, with any alpha."""
        shown = 3 if self.rgb else self.bands - self.alpha
        shown = self.bands if self.bands == channels else shown
        values, used = self.values[..., :shown], Scale()
        if self.scale:
            values = scaled(values, self.scale)
        elif values.dtype != np.uint8:
            used = scale if scale.white else own_scale(values)
            values = scaled(values, used)
        if self.inverted:
            values = 255 - values
        if self.alpha and shown < self.bands:
            alpha = self.values[..., -1:]
            values = np.concatenate([values, scaled(alpha, Scale(0, _opaque(alpha)))], 2)
        return values, used


def own_scale(values: np.ndarray) -> Scale:
    """The smallest usual bit depth that holds them: files do not record how many bits they use."""
    numbers = _numbers(values).ravel()
    strays = min(len(numbers) - 1, max(STRAY_COUNT, int(STRAY_SHARE * len(numbers))))
    signed = (numbers < 0).mean() > SIGNED_SHARE and numbers.min() < -OVERSHOOT * numbers.max() / 4
    reach = float(np.partition(np.abs(numbers) if signed else numbers, -1 - strays)[-1 - strays])
    floats = values.dtype.kind == "f"
    whites = [max(1.0, 2.0**bits - 1) for bits in BIT_DEPTHS if floats or bits >= 8]
    if floats and reach > 0:
        bulk = float(np.quantile(np.abs(numbers), 1 - OVERSHOOTING_SHARE))
        reach = max(bulk, reach / (1 + OVERSHOOT))
        whites = [*(4.0**-power for power in range(20, 1, -1)), *whites]
    white = next((white for white in whites if reach <= white), reach)
    return Scale(-white if signed else 0.0, white)


def scaled(values: np.ndarray, scale: Scale) -> np.ndarray:
    levels = (_numbers(values) - scale.black) * (255 / (scale.white - scale.black))
    return np.asarray(levels.clip(0, 255).round(), np.uint8)


def _numbers(values: np.ndarray) -> np.ndarray:
    """With 0 where there is no reading."""
    with np.errstate(over="ignore"):
        numbers = values.astype(np.float32)
    if values.dtype.kind != "u":
        numbers[~(np.abs(numbers) < 1e30) | np.isin(numbers, NO_DATA)] = 0
    return numbers


def _opaque(alpha: np.ndarray) -> float:
    if alpha.dtype.kind == "f":
        return 1.0 if alpha.max() <= 1 else 255.0
    return 255.0 if alpha.max() <= 255 else 65535.0
