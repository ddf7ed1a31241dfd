"""Layers that compute the same as torch's, within rounding, but are faster on a CPU."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from netlib.models.cpu import winograd
from netlib.models.cpu.norm import VECTOR_LANES, FastBatchNorm2d

FEWEST_CHANNELS, FEWEST_CHANNEL_PAIRS = 24, 24 * 48  # that repay Winograd's maps
SMALL_MAPS = 1024  # output pixels in the whole batch
AVX512_LANES = 16


class FastConv2d(nn.Conv2d):
    """A square convolution, in whichever form is fastest for the maps at hand."""

    fixed_points: dict[winograd.Scheme, Tensor] | None = None  # where the weight never changes

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, side, _ = maps.shape
        if maps.shape[3] != side:
            return super().forward(maps)
        if scheme := self._winograd_scheme(maps):
            return self._by_winograd(maps, scheme)
        kernel, stride, padding = self.kernel_size[0], self.stride[0], int(self.padding[0])
        output_side = (side + 2 * padding - kernel) // stride + 1
        worthwhile = (kernel, padding) == (1, 0) or count * output_side**2 <= SMALL_MAPS
        if self.training and worthwhile and channels >= 64:
            return self._by_matmul(maps, output_side)
        return super().forward(maps)

    def _winograd_scheme(self, maps: Tensor) -> winograd.Scheme | None:
        count, channels, side, _ = maps.shape
        usual = (self.kernel_size, self.stride, self.padding) == ((3, 3), (1, 1), (1, 1))
        if not usual or not _in_fp32(maps) or channels * self.out_channels < FEWEST_CHANNEL_PAIRS:
            return None
        return winograd.fastest_scheme(count, side)

    def _by_winograd(self, maps: Tensor, scheme: winograd.Scheme) -> Tensor:
        points = {} if self.fixed_points is None else self.fixed_points
        if scheme not in points:
            points.clear()  # they take up to eleven times the weight's memory
            points[scheme] = winograd.kernel_points(self.weight, scheme)
        return winograd.convolve(maps, self.weight, self.bias, points[scheme], scheme)

    def _by_matmul(self, maps: Tensor, output_side: int) -> Tensor:
        """oneDNN reorders a convolution's weights on every call, which on small maps costs more
        than the arithmetic. A matrix product takes the weights as they lie."""
        kernel, stride, padding = self.kernel_size[0], self.stride[0], int(self.padding[0])
        count, channels, side, _ = maps.shape
        pixels, weight = maps.permute(0, 2, 3, 1), self.weight.permute(0, 2, 3, 1)
        if (kernel, padding) == (1, 0):
            patches = pixels if stride == 1 else pixels[:, ::stride, ::stride]
        elif output_side == 1:  # taps that only ever see padding are left out
            reach = min(side, kernel - padding)
            patches = pixels[:, :reach, :reach]
            weight = weight[:, padding : padding + reach, padding : padding + reach]
        else:
            padded = functional.pad(pixels.reshape(count, -1, channels), (0, 0, 0, 1))
            patches = padded.index_select(1, _taps(side, kernel, stride, padding))
        patches = patches.reshape(count, output_side, output_side, -1)
        output = functional.linear(patches, weight.flatten(1), self.bias)
        # One pixel's gradient comes back with channels-first strides; batch norm wants them alike.
        return output.view(count, -1, 1, 1) if output_side == 1 else output.permute(0, 3, 1, 2)


@functools.cache
def _taps(side: int, kernel: int, stride: int, padding: int) -> Tensor:
    """For each output pixel and tap, the input pixel it reads; one past the end for padding."""
    positions = torch.arange(side * side).view(side, side)
    padded = functional.pad(positions, (padding,) * 4, value=side * side)
    return padded.unfold(0, kernel, stride).unfold(1, kernel, stride).flatten()


def _in_fp32(inputs: Tensor) -> bool:
    return inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


class SubsamplingConv2d(nn.Conv2d):
    """A strided 1x1 convolution. With channels-last maps of fewer channels than a vector has
    lanes, oneDNN's gradient for it corrupts memory."""

    def forward(self, maps: Tensor) -> Tensor:
        read = maps[:, :, :: self.stride[0], :: self.stride[1]]
        return functional.conv2d(read, self.weight, self.bias, groups=self.groups)


def avoid_broken_kernels(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and (layer.kernel_size, layer.padding) == ((1, 1), (0, 0)):
            if layer.stride != (1, 1) and layer.in_channels < AVX512_LANES:
                layer.__class__ = SubsamplingConv2d


def use_cpu_layers(model: nn.Module, fixed_weights: bool = False) -> None:
    """Switch over the layers that gain. Weights and their names stay as they are."""
    for layer in model.modules():
        if type(layer) is nn.BatchNorm2d and layer.num_features % VECTOR_LANES:
            if layer.affine and layer.track_running_stats and layer.momentum is not None:
                layer.__class__ = FastBatchNorm2d
        elif type(layer) is nn.Conv2d and _is_plain(layer):
            layer.__class__ = FastConv2d
        if fixed_weights and isinstance(layer, FastConv2d):
            layer.fixed_points = {}


def _is_plain(conv: nn.Conv2d) -> bool:
    if isinstance(conv.padding, str) or conv.in_channels < FEWEST_CHANNELS:
        return False
    square = all(a == b for a, b in (conv.kernel_size, conv.stride, conv.padding))
    usual = (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
    return square and usual and conv.padding < conv.kernel_size
