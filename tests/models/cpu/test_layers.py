import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from netlib.models.cpu import winograd
from netlib.models.cpu.layers import avoid_broken_kernels, use_cpu_layers
from netlib.models.registry import build
from netlib.models.spec import Spec
from tests.support import PYTHON, run, settled


def assert_close(ours, theirs, tolerance=2e-4):
    """Against the size of the whole tensor, since a sum's error does not shrink with its value."""
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


def assert_same_training(layer, inputs, tolerance=None, through=None):
    """`through` names an operation that the faster form must really have used."""
    ours = copy.deepcopy(layer)
    use_cpu_layers(ours)
    assert list(map(type, ours.modules())) != list(map(type, layer.modules()))
    if inputs.ndim == 4:
        inputs = inputs.to(memory_format=torch.channels_last)
    outcomes = []
    for version in (ours, layer):
        with torch.profiler.profile() as profile:
            output = version(inputs.requires_grad_())
        if through:
            assert any(through in event.name for event in profile.events()) == (version is ours)
        slope = torch.rand(output.shape, generator=torch.Generator().manual_seed(0))
        slopes = torch.autograd.grad(
            (output * (slope + output.detach())).sum(), [inputs, *version.parameters()]
        )
        outcomes.append([output, *slopes, *version.buffers()])
    for pair in zip(*outcomes, strict=True):
        if tolerance:
            torch.testing.assert_close(*pair, rtol=tolerance, atol=tolerance)
        else:
            assert_close(*pair)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "side"),
    [
        (1, 1, 0, 4),
        (1, 2, 0, 5),
        (3, 1, 1, 1),
        (3, 2, 1, 2),
        (3, 1, 1, 2),
        (3, 1, 1, 4),
        (3, 2, 1, 5),
        (5, 1, 2, 3),
        (3, 2, 0, 4),
    ],
)
def test_matmul_convolutions_equal_torch_s(kernel, stride, padding, side):
    layer = nn.Conv2d(64, 8, kernel, stride, padding)
    assert_same_training(layer, torch.randn(3, 64, side, side), 1e-4, through="linear")


@pytest.mark.parametrize(
    ("count", "side"), [(40, 2), (40, 4), (9, 8), (40, 7), (101, 14), (1, 130)]
)
def test_winograd_convolutions_equal_torch_s(count, side):
    layer = nn.Conv2d(48, 64, 3, padding=1, bias=side != 7)
    in_place = nn.Sequential(layer, nn.SiLU(inplace=True))
    assert_same_training(in_place, torch.randn(count, 48, side, side), through="embedding_bag")


@settings(max_examples=30)
@given(st.sampled_from(winograd.SCHEMES), st.integers(1, 5), st.integers(3, 19), st.integers(1, 9))
def test_winograd_s_method_holds_for_any_side_and_layout(scheme, count, side, inputs):
    torch.manual_seed(0)
    maps = torch.randn(count, inputs, side, side, requires_grad=True)
    weight = torch.randn(3, inputs, 3, 3, requires_grad=True)
    ours = winograd.convolve(maps, weight, None, winograd.kernel_points(weight, scheme), scheme)
    theirs = functional.conv2d(maps, weight, padding=1)
    assert_close(ours, theirs)
    slope = torch.randn_like(theirs)
    slopes = (torch.autograd.grad(output, [maps, weight], slope) for output in (ours, theirs))
    for pair in zip(*slopes, strict=True):
        assert_close(*pair)


def test_half_precision_never_takes_winograd_s_method():
    layer, maps = nn.Conv2d(64, 64, 3, padding=1).eval(), torch.randn(32, 64, 4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        expected = layer(maps)
        use_cpu_layers(layer)
        assert torch.equal(layer(maps), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
def test_narrow_batch_norm_equals_torch_s(dtype, tolerance):
    maps = torch.randn(50, 6, 28, 28) * 2 + torch.linspace(0, 3, 28)
    layers = nn.Sequential(settled(nn.BatchNorm2d(6)), nn.SiLU(inplace=True)).train()
    assert_same_training(layers, maps.to(dtype), tolerance, through="_Normalise")


@pytest.mark.parametrize(
    "name", ["resnet18", "timm/test_resnet", "timm/test_convnext", "timm/test_vit", "timm/dla34"]
)
def test_whole_models_train_and_score_alike_on_the_faster_layers(name):
    torch.manual_seed(0)
    model, images = build(Spec(name, ("a", "b"), 32, 3)), torch.rand(32, 3, 32, 32)
    for values in model.parameters():
        if values.ndim == 1:  # scales that start at zero would hide whole branches
            values.data.uniform_(0.2, 0.6)
    for layer in model.modules():
        if isinstance(layer, nn.ReLU):  # at its kink, rounding alone switches a gradient off
            layer.__class__ = nn.SiLU
    ours, slope = copy.deepcopy(model), torch.randn(32, 2)
    use_cpu_layers(ours)
    for training in (True, False):
        logits = [version.train(training)(images) for version in (ours, model)]
        assert_close(*logits, 1e-3)
        slopes = [
            torch.autograd.grad(output, [*version.parameters()], slope)
            for output, version in zip(logits, (ours, model), strict=True)
        ]
        # By norm, since rounding can tip a max pool. Some gradients are zero but for rounding.
        floor = 1e-4 * max(theirs.norm() for theirs in slopes[1])
        for mine, theirs in zip(*slopes, strict=True):
            assert (mine - theirs).norm() < 0.01 * theirs.norm() + floor


def test_a_strided_pointwise_stem_trains_without_crashing():
    layer, maps = nn.Conv2d(3, 8, 1, 2), torch.randn(2, 3, 9, 8)
    expected = layer(maps)
    avoid_broken_kernels(layer)
    assert_close(layer(maps), expected)
    options = "--data digits --model timm/mobileone_s0 --dry-run"
    assert "passed every phase" in run(*PYTHON, *options.split())
