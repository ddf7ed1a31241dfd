"""The decoder's resize, crop and padding as tensor operations, for an input of any size.

Each axis is one matrix product. ONNX's own Resize cannot take a crop's fractional box with
antialiasing, and several runtimes leave its antialiasing out.
"""

import torch
from torch import Tensor, nn

from netlib.data.decode import Shape


class Resizing(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._shape = shape

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = (torch.arange(side) + 0.5 for side in images.shape[2:])
        sides = torch.stack([rows[-1], columns[-1]]) + 0.5
        levelled = (sides != self._shape.size).any()  # an input that fits stays as it is
        narrowed = _as_stored(images @ self._weights(columns, sides[1], sides).T, levelled)
        return _as_stored(self._weights(rows, sides[0], sides) @ narrowed, levelled)

    def _weights(self, centres: Tensor, side: Tensor, sides: Tensor) -> Tensor:
        """Output pixels x input pixels, as Pillow weighs them."""
        size, fit = self._shape.size, self._shape.fit
        read = sides.amin(0) if fit == "crop" else side
        written = torch.tensor(float(size))
        if fit == "pad":
            written = (side * size / sides.amax(0)).round().clamp(min=1)
        places = torch.arange(size)[:, None] + 0.5 - ((size - written) / 2).round()
        inside = (places > 0) & (places < written)
        step = read / written
        distances = (centres - (side - read) / 2 - places * step).abs() / step.clamp(min=1)
        weights = (
            _cubic(distances) if self._shape.interpolation == "bicubic" else (1 - distances).relu()
        )
        return inside * weights / weights.sum(1, keepdim=True).clamp(min=1e-6)


def _as_stored(values: Tensor, levelled: Tensor) -> Tensor:
    """Pillow rounds to 256 levels after each axis. Even that can tip a close call."""
    values = values.clamp(0, 1)
    return torch.where(levelled, (values * 255 + 0.5).floor() / 255, values)


def _cubic(distances: Tensor) -> Tensor:
    near = (1.5 * distances - 2.5) * distances * distances + 1
    far = ((2.5 - 0.5 * distances) * distances - 4) * distances + 2
    return torch.where(distances < 1, near, far * (distances < 2))
