"""Layers that compute the same as torch's but train faster on a CPU."""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

SMALL_MAPS = 1024  # output pixels in the whole batch
MANY_PIXELS = 2**15  # in the whole batch; below this the extra calls cost more than they save
VECTOR_LANES = 32
PIXELS_ABREAST = 32


class MatmulConv2d(nn.Conv2d):
    """oneDNN reorders a convolution's weights on every call, which on small maps costs more than
    the arithmetic. A matrix product takes the weights as they lie."""

    def forward(self, maps: Tensor) -> Tensor:
        kernel, stride, padding = self.kernel_size[0], self.stride[0], int(self.padding[0])
        count, channels, side, _ = maps.shape
        output_side = (side + 2 * padding - kernel) // stride + 1
        pointwise = kernel == 1 and padding == 0
        worthwhile = pointwise or count * output_side**2 <= SMALL_MAPS
        if not (self.training and worthwhile and maps.shape[3] == side):
            return super().forward(maps)
        pixels, weight = maps.permute(0, 2, 3, 1), self.weight.permute(0, 2, 3, 1)
        if pointwise:
            patches = pixels if stride == 1 else pixels[:, ::stride, ::stride]
        elif output_side == 1:  # taps that only ever see padding are left out
            reach = min(side, kernel - padding)
            patches = pixels[:, :reach, :reach]
            weight = weight[:, padding : padding + reach, padding : padding + reach]
        else:
            padded = functional.pad(pixels.reshape(count, -1, channels), (0, 0, 0, 1))
            patches = padded.index_select(1, _taps(side, kernel, stride, padding))
        patches = patches.reshape(count, output_side, output_side, -1)
        return functional.linear(patches, weight.flatten(1), self.bias).permute(0, 3, 1, 2)


@functools.cache
def _taps(side: int, kernel: int, stride: int, padding: int) -> Tensor:
    """For each output pixel and tap, the input pixel it reads; one past the end for padding."""
    positions = torch.arange(side * side).view(side, side)
    padded = functional.pad(positions, (padding,) * 4, value=side * side)
    return padded.unfold(0, kernel, stride).unfold(1, kernel, stride).flatten()


class NarrowBatchNorm2d(nn.BatchNorm2d):
    """torch vectorises batch norm across one pixel's channels, which wastes most lanes when they
    are few. Here a row of several pixels is passed off as one pixel with many channels."""

    def forward(self, maps: Tensor) -> Tensor:
        count = maps.numel() // self.num_features
        abreast = math.gcd(count, PIXELS_ABREAST)
        if not self.training or count < MANY_PIXELS or abreast == 1:
            return super().forward(maps)
        pixels = maps.permute(0, 2, 3, 1)
        rows = pixels.reshape(-1, abreast * self.num_features)
        with torch.no_grad():
            unused = torch.zeros(2, rows.shape[1])  # but they make the statistics fp32
            moments = torch.batch_norm_update_stats(rows, unused[0], unused[1], 0.0)
            means, variances = (moment.view(abreast, -1) for moment in moments)
            mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            assert self.momentum is not None
            self.get_buffer("running_mean").lerp_(mean, self.momentum)
            self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum)
            self.get_buffer("num_batches_tracked").add_(1)
        normalised = _NormaliseRows.apply(rows, self.weight, self.bias, mean, variance, self.eps)
        return normalised.view(pixels.shape).permute(0, 3, 1, 2)


class _NormaliseRows(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        eps: float,
    ) -> Tensor:
        wide = torch.stack([mean, variance, weight, bias]).repeat(1, rows.shape[1] // len(mean))
        context.save_for_backward(rows, wide)
        context.eps, context.channels = eps, len(mean)
        return functional.batch_norm(rows, wide[0], wide[1], wide[2], wide[3], eps=eps)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        rows, (mean, variance, weight, _) = context.saved_tensors
        eps, channels = context.eps, context.channels
        # First as if the statistics were constants, then what flows through them.
        direct, *by_column = torch.ops.aten.native_batch_norm_backward(
            slope.contiguous(), rows, weight, mean, variance, None, None, False, eps, [True] * 3
        )
        sums = torch.stack(by_column).view(2, -1, channels).sum(1)
        factor = -weight * (variance + eps).rsqrt() * channels / rows.numel()
        scale, offset = sums.repeat(1, len(mean) // channels) * factor
        direct += functional.batch_norm(rows, mean, variance, scale, offset, eps=eps)
        return direct, *sums, None, None, None


def use_cpu_layers(model: nn.Module) -> None:
    """Switch over the layers that gain. Weights and their names stay as they are."""
    for layer in model.modules():
        if type(layer) is nn.BatchNorm2d:
            usual = layer.affine and layer.track_running_stats and layer.momentum is not None
            if usual and layer.num_features % VECTOR_LANES:
                layer.__class__ = NarrowBatchNorm2d
        elif type(layer) is nn.Conv2d and not isinstance(layer.padding, str):
            square = all(a == b for a, b in (layer.kernel_size, layer.stride, layer.padding))
            plain = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
            if square and plain and layer.in_channels >= 64 and layer.padding < layer.kernel_size:
                layer.__class__ = MatmulConv2d
