from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from netlib.base.errors import UserError
from netlib.models.hub import find_weights
from netlib.models.pretrained import normalisation_of
from netlib.models.rates import blocks_from_top
from netlib.models.registry import MODELS, architecture, build
from netlib.models.spec import Spec

TEN = tuple("0123456789")


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", [*MODELS, "timm/mobilenetv3_small_050", "timm/test_vit"])
def test_every_model_runs_forward_and_backward_at_its_smallest_size(name, channels):
    size = 32 if name.startswith("timm/") else MODELS[name].min_size
    model = build(Spec(name, ("a", "b", "c"), size, channels))
    logits = model(torch.rand(2, channels, size, size))
    logits.square().sum().backward()
    assert logits.shape == (2, 3)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_parameter_counts_are_the_published_ones():
    assert build(Spec("lenet", TEN, 28, 1)).parameter_count == 61_706
    assert build(Spec("resnet50", TEN * 100, 224, 3)).parameter_count == 25_557_032


def test_a_size_too_small_or_a_misspelt_name_says_what_would_do():
    with pytest.raises(UserError, match="needs --image-size 63 or more"):
        build(Spec("alexnet", TEN, 62, 3))
    with pytest.raises(UserError, match="Did you mean resnet50"):
        architecture("resnet5o")
    with pytest.raises(UserError, match="Did you mean timm/convnext_tiny"):
        architecture("timm/convnext_tin")


@pytest.mark.parametrize("name", ["resnet18", "timm/resnet18"])
def test_pretrained_weights_give_torchvision_s_features_for_grey_too(name, resnet18_weights):
    from torchvision.models import resnet18
    from torchvision.transforms.v2.functional import normalize

    mean, std = normalisation_of(name, "")
    model = build(Spec(name, TEN, 32, 1, mean=mean, std=std, pretrained=True), resnet18_weights)
    model.freeze(train_dense=False)
    original, images = resnet18().eval(), torch.rand(2, 1, 32, 32)
    original.load_state_dict(load_file(resnet18_weights))
    original.fc = nn.Identity()
    expected = original(normalize(images.expand(-1, 3, -1, -1), mean, std))
    torch.testing.assert_close(model.train().frozen_part()(images), expected, atol=1e-4, rtol=1e-4)


def test_wrong_missing_or_pickled_weights_are_errors(resnet18_weights):
    spec = Spec("resnet50", TEN, 32, 3, pretrained=True)
    with pytest.raises(UserError, match="does not hold resnet50 weights"):
        build(spec, resnet18_weights)
    with pytest.raises(UserError, match="Cannot build timm/resnet34"):
        build(replace(spec, name="timm/resnet34"), resnet18_weights)
    with pytest.raises(UserError, match="does not exist"):
        find_weights("weights/absent.safetensors", Path())
    for name in ("weights.pth", "disguised.safetensors"):
        torch.save({}, name)
        with pytest.raises(UserError, match="never loaded"):
            find_weights(name, Path())


@pytest.mark.parametrize("name", [*MODELS, "timm/test_vit", "timm/test_convnext"])
def test_every_backbone_s_blocks_are_counted_down_to_its_top(name):
    with torch.device("meta"):
        backbone = architecture(name).body(Spec(name, TEN, 64, 3)).backbone
    above = [count for weight, count in blocks_from_top(backbone).items() if weight.ndim in (2, 4)]
    assert above == sorted(above, reverse=True) and above[0] > above[-1] <= 1


def test_timm_weights_bring_their_own_normalisation():
    assert normalisation_of("timm/vit_tiny_patch16_224", "") == ((0.5,) * 3, (0.5,) * 3)
