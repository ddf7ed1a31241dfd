"""Batch norm that trains faster on a CPU when it has few channels.

torch vectorises batch norm across one pixel's channels, which wastes most lanes when they are few.
Here a row of several pixels is passed off as one pixel with many channels.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MANY_PIXELS = 2**15  # in the whole batch; below this the extra calls cost more than they save
PIXELS_ABREAST = 32
VECTOR_LANES = 32


class FastBatchNorm2d(nn.BatchNorm2d):
    def forward(self, maps: Tensor) -> Tensor:
        if not self.training or maps.numel() < MANY_PIXELS * self.num_features:
            return super().forward(maps)
        maps, count = maps.to(memory_format=torch.channels_last), maps[:, 0].numel()
        with torch.no_grad():
            rows = _rows(maps)
            unused = torch.zeros(2, rows.shape[1])  # but they make the statistics fp32
            moments = torch.batch_norm_update_stats(rows, unused[0], unused[1], 0.0)
            means, variances = (moment.view(-1, self.num_features) for moment in moments)
            mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            assert self.momentum is not None
            self.get_buffer("running_mean").lerp_(mean, self.momentum)
            self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum)
            self.get_buffer("num_batches_tracked").add_(1)
        terms = torch.stack([mean, variance, self.weight, self.bias])
        normalised: Tensor = _Normalise.apply(maps, terms, self.eps)
        return normalised


class _Normalise(torch.autograd.Function):
    """`terms` stacks each channel's mean, variance, scale and offset."""

    @staticmethod
    def forward(context: Any, maps: Tensor, terms: Tensor, eps: float) -> Tensor:
        context.save_for_backward(maps, terms)
        context.eps = eps
        return _normalised(maps, terms, eps)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor, None]:
        (maps, terms), eps = context.saved_tensors, context.eps
        # First as if the statistics were constants, then what flows through them.
        rows, (mean, variance, scale, _) = _rows(maps), _abreast(terms, maps)
        direct, *by_column = torch.ops.aten.native_batch_norm_backward(
            _rows(slope), rows, scale, mean, variance, None, None, False, eps, [True] * 3
        )
        sums = torch.stack(by_column).view(2, -1, terms.shape[1]).sum(1)
        factor = -terms[2] * (terms[1] + eps).rsqrt() / maps[:, 0].numel()
        of_maps = _normalised(maps, torch.cat([terms[:2], sums * factor]), eps)
        _rows(of_maps).add_(direct)
        return of_maps, functional.pad(sums, (0, 0, 2, 0)), None


def _normalised(maps: Tensor, terms: Tensor, eps: float) -> Tensor:
    mean, variance, scale, offset = _abreast(terms, maps)
    rows = functional.batch_norm(_rows(maps), mean, variance, scale, offset, eps=eps)
    # Detached, because autograd forbids in-place layers after a function that returns a view.
    return rows.view(maps.movedim(1, -1).shape).movedim(-1, 1).detach()


def _rows(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).contiguous().view(-1, _pixels_in_row(maps) * maps.shape[1])


def _abreast(terms: Tensor, maps: Tensor) -> Tensor:
    return terms.repeat(1, _pixels_in_row(maps))


def _pixels_in_row(maps: Tensor) -> int:
    return math.gcd(maps[:, 0].numel(), PIXELS_ABREAST)
