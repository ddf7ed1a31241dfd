"""Batch norm for layers of few channels, on a CPU."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MANY_PIXELS = 2**15  # in the whole batch; below this the extra calls cost more than they save
PIXELS_ABREAST = 32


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
