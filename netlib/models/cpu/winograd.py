"""3x3 convolution with a quarter of the multiplications or fewer, by Winograd's method.

Each tile of the input and each kernel is mapped to a few points. There the convolution is one
matrix product over the channels for each point, and the products are mapped back to pixels.
It needs fp32, of whose seven digits the maps leave four or five.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.polynomial.polynomial import polyfromroots, polyvander
from torch import Tensor
from torch.nn import functional

Matrix = tuple[tuple[float, ...], ...]

CHUNK_FLOATS = 2**20  # of points at a time, so that they stay in the cache
CHUNK_TILES = 160  # at least, or reading the kernels outweighs the products
KERNEL_TILES = 16  # the kernels cost as much as this many more tiles
SLOWDOWN = 2.1  # for each multiplication against the direct method, maps included
WIDEST_MAP = 512  # past it, the tables for the maps take too much memory


class Scheme(NamedTuple):
    """The maps along one axis. Each has a row for each point."""

    inputs: Matrix
    kernels: Matrix
    outputs: Matrix  # transposed, it leads from the points to the pixels

    @property
    def tile(self) -> int:
        return len(self.outputs[0])


def _interpolating(*places: float) -> Scheme:
    """Toom and Cook's: evaluate at these places and at infinity, multiply, and interpolate."""
    at, tile = np.array(places), len(places) - 1
    others = [np.delete(at, index) for index in range(len(at))]
    scales = np.array([np.prod(place - rest) for place, rest in zip(at, others, strict=True)])
    inputs = [*((*polyfromroots(rest), 0) for rest in others), polyfromroots(at)]
    kernels = [*polyvander(at, 2) / scales[:, None], (0, 0, 1)]
    outputs = [*polyvander(at, tile - 1), np.eye(tile)[-1]]
    return Scheme(*(tuple(map(tuple, matrix)) for matrix in (inputs, kernels, outputs)))


SCHEMES = (  # tiles of 4, 7 and 8 pixels, at places that keep rounding errors small
    _interpolating(0, 2 / 3, -2 / 3, 1.5, -1.5),
    _interpolating(0.2, -0.2, 0.6, -0.6, 1.2, -1.2, 2.5, -2.5),
    _interpolating(0, 0.4, -0.4, 0.8, -0.8, 1.25, -1.25, 2.5, -2.5),
)
TWO_PIXEL_MAP = Scheme(  # Karatsuba's: it relies on all around the one tile being padding
    inputs=((1, 1), (0, 1), (1, 0)),
    kernels=((0, 1, 0), (0, -1, 1), (1, -1, 0)),
    outputs=((1, 1), (1, 0), (0, 1)),
)


def fastest_scheme(count: int, side: int) -> Scheme | None:
    """For `count` square maps. None where the direct method is faster."""

    def cost(scheme: Scheme) -> float:
        tiles = count * math.ceil(side / scheme.tile) ** 2
        return SLOWDOWN * len(scheme.inputs) ** 2 * (tiles + KERNEL_TILES)

    best = TWO_PIXEL_MAP if side == 2 else min(SCHEMES, key=cost)
    return best if cost(best) < 9 * count * side**2 and side <= WIDEST_MAP else None


def kernel_points(weight: Tensor, scheme: Scheme) -> Tensor:
    """A convolution's weight as points x outputs x inputs."""
    return _Map(scheme.kernels, 3, 3).to_points(weight.detach().permute(0, 2, 3, 1))


def convolve(
    maps: Tensor, weight: Tensor, bias: Tensor | None, kernels: Tensor, scheme: Scheme
) -> Tensor:
    """Of square maps, with stride 1 and padding 1. `kernels` are the weight's `kernel_points`."""
    pixels: Tensor = _Convolve.apply(maps.permute(0, 2, 3, 1), weight, kernels, scheme)
    return (pixels if bias is None else pixels.add_(bias)).permute(0, 3, 1, 2)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pixels: Tensor, _: Tensor, kernels: Tensor, scheme: Scheme) -> Tensor:
        inputs, outputs = (
            _Map(matrix, scheme.tile, pixels.shape[1]) for matrix in (scheme.inputs, scheme.outputs)
        )
        tiles = max(CHUNK_TILES, CHUNK_FLOATS // (len(kernels) * max(kernels.shape[1:])))
        context.chunks = max(1, round(len(pixels) * inputs.tiles**2 / tiles))
        context.maps = inputs, outputs, _Map(scheme.kernels, 3, 3)
        context.save_for_backward(pixels, kernels)
        parts = pixels.detach().chunk(context.chunks)
        return _joined([outputs.to_pixels(inputs.to_points(part) @ kernels.mT) for part in parts])

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (pixels, kernels), (inputs, outputs, taps) = context.saved_tensors, context.maps
        parts = (whole.chunk(context.chunks) for whole in (pixels.detach(), slope))
        of_pixels: list[Tensor] = []
        of_kernels = torch.empty_like(kernels)
        for part, of_part in zip(*parts, strict=True):
            of_points = outputs.to_points(of_part)
            of_kernels.baddbmm_(of_points.mT, inputs.to_points(part), beta=1 if of_pixels else 0)
            of_pixels.append(inputs.to_pixels(of_points @ kernels))
        return _joined(of_pixels), taps.to_pixels(of_kernels).permute(0, 3, 1, 2), None, None


def _joined(parts: list[Tensor]) -> Tensor:
    # Autograd would forbid in-place layers after a function that returns a view.
    return torch.cat(parts) if len(parts) > 1 else parts[0].detach()


class _Sparse(NamedTuple):
    """A sparse matrix. torch multiplies one fastest as the bags of an embedding."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> "_Sparse":
        rows, order = rows.sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(height), out_int32=True)
        return cls(columns[order].int(), starts, values[order])

    def times(self, dense: Tensor, width: int) -> Tensor:
        table = dense.contiguous().view(-1, width)
        return functional.embedding_bag(
            self.columns, table, self.starts, mode="sum", per_sample_weights=self.values
        )


class _Map(NamedTuple):
    """Between N x side x side x C pixels and points x tiles x C, one axis after the other."""

    matrix: Matrix
    tile: int
    side: int

    def to_points(self, pixels: Tensor) -> Tensor:
        count, side, _, channels = pixels.shape
        (down, _), (across, _) = _both_axes(self, count)
        points = across.times(down.times(pixels, side * channels), channels)
        return points.view(len(self.matrix) ** 2, -1, channels)

    def to_pixels(self, points: Tensor) -> Tensor:
        """The transpose of `to_points`."""
        count, channels = points.shape[1] // self.tiles**2, points.shape[2]
        (_, down), (_, across) = _both_axes(self, count)
        pixels = down.times(across.times(points, channels), self.side * channels)
        return pixels.view(count, self.side, self.side, channels)

    @property
    def tiles(self) -> int:
        return math.ceil(self.side / self.tile)

    def along_axis(self, blocks: int, lines: int) -> tuple[_Sparse, _Sparse]:
        """From blocks x lines x side to blocks x points x lines x tiles, and its transpose."""
        matrix = torch.tensor(self.matrix, dtype=torch.float32)
        points, width = matrix.shape
        every = matrix.expand(blocks, lines, self.tiles, points, width)
        block, line, tile, point, tap = every.nonzero().T
        at = tile * self.tile + tap - (width - self.tile) // 2
        inside = (at >= 0) & (at < self.side)
        sources = ((block * lines + line) * self.side + at)[inside]
        targets = (((block * points + point) * lines + line) * self.tiles + tile)[inside]
        values = matrix[point, tap][inside]
        return (
            _Sparse.of(targets, sources, values, blocks * points * lines * self.tiles),
            _Sparse.of(sources, targets, values, blocks * lines * self.side),
        )


@functools.lru_cache(128)
def _both_axes(of: _Map, count: int) -> tuple[tuple[_Sparse, _Sparse], ...]:
    return of.along_axis(1, count), of.along_axis(len(of.matrix), count * of.tiles)
