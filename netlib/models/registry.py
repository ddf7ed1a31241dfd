"""The models that `--model` knows, and the one function that builds any of them."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from netlib.base.errors import UserError, nearest_hint
from netlib.models import small, standard
from netlib.models.classifier import Classifier
from netlib.models.own import is_own
from netlib.models.pretrained import load_backbone
from netlib.models.spec import Body, Spec
from netlib.models.tensor_file import is_ours


@dataclass(frozen=True)
class Architecture:
    body: Callable[[Spec], Body] | None  # None where the user's function makes it
    family: str  # what a recipe goes by
    min_size: int
    hub: str = ""  # the repository of its ImageNet weights
    dense: bool = True  # it has hidden dense layers


MODELS = {
    "lenet": Architecture(small.lenet, "lenet", 12),
    "lenet-relu": Architecture(partial(small.lenet, relu=True), "lenet", 12),
    "lenet-bn": Architecture(partial(small.lenet, relu=True, batch_norm=True), "lenet", 12),
    "lenet-wide": Architecture(small.lenet_wide, "lenet", 12),
    "alexnet": Architecture(standard.alexnet, "plain", 63),
    "vgg16": Architecture(standard.vgg, "plain", 32, "timm/vgg16.tv_in1k"),
    "vgg16-bn": Architecture(standard.vgg, "plain", 32, "timm/vgg16_bn.tv_in1k"),
    "resnet18": Architecture(standard.resnet, "resnet", 8, "timm/resnet18.a1_in1k", dense=False),
    "resnet50": Architecture(standard.resnet, "resnet", 8, "timm/resnet50.a1_in1k", dense=False),
    "cnn4": Architecture(small.cnn4, "compact", 16),
    "fastnet": Architecture(small.fastnet, "compact", 8, dense=False),
}
OWN = Architecture(None, "own", 1, dense=False)
DRAWS = ("kaiming_uniform_", "uniform_", "normal_", "erfinv_")


def architecture(name: str) -> Architecture:
    if name in MODELS:
        return MODELS[name]
    if is_own(name):
        return OWN
    known = list(MODELS)
    if name.startswith("timm/"):
        import timm

        bare = name.removeprefix("timm/")
        tagged = timm.list_pretrained()
        if bare in (tagged if "." in bare else timm.list_models()):
            config = timm.get_pretrained_cfg(bare)
            hub = (config and config.hf_hub_id) or ""
            return Architecture(standard.timm_network, "timm", 8, hub, dense=False)
        known = [f"timm/{other}" for other in (tagged if "." in bare else timm.list_models())]
    hint = nearest_hint(
        name, known, f"Choose from: {', '.join(MODELS)}, timm/<name>, module:function."
    )
    raise UserError(f"Unknown model {name}. {hint}")


def check_size(name: str, image_size: int) -> None:
    if image_size < (minimum := architecture(name).min_size):
        raise UserError(f"{name} needs --image-size {minimum} or more, not {image_size}.")


def build(spec: Spec, weights: Path | None = None) -> Classifier:
    """A classifier with a new head, and a backbone that is new or comes from `weights`."""
    if architecture(spec.name).family == "timm":
        return Classifier(spec, _timm_body(spec, weights))
    body = blank_body(spec)
    if weights:
        load_backbone(body, weights, spec.name)
    else:
        _initialise(body)
    return Classifier(spec, body)


def blank_body(spec: Spec) -> Body:
    """A body whose weights are still to be filled in. Not drawing them saves seconds."""
    check_size(spec.name, spec.image_size)
    chosen = architecture(spec.name)
    assert chosen.body is not None
    if chosen.family == "timm":  # these hold buffers that no weight file restores
        with _Undrawn():
            return chosen.body(spec)
    with torch.device("meta"):
        body = chosen.body(spec)
    for part in (body.backbone, body.dense):
        part.to_empty(device="cpu")
    return body


class _Undrawn(TorchFunctionMode):
    """Leaves out the random draws for parameters that a file is about to fill."""

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        target = args[0] if args else (kwargs or {}).get("tensor")
        if isinstance(target, nn.Parameter) and getattr(function, "__name__", "") in DRAWS:
            return target
        return function(*args, **kwargs or {})


def _initialise(body: Body) -> None:
    layers = [*body.backbone.modules(), *body.dense.modules()]
    normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in layers)
    deep = sum(isinstance(layer, nn.Conv2d) for layer in layers) > 2
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear) and deep and not normalised:
            # PyTorch's default scale lets the signal die out in a deep plain network.
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        elif isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_parameters()
    # A ResNet learns in far fewer steps when each block starts with one path silent. Where a block
    # halves the map that is its shortcut, which would ignore three pixels of every four.
    for block in layers:
        if hasattr(block, "downsample"):
            silent = block if block.stride == 1 else block.get_submodule("downsample")
            norms = [part for part in silent.children() if isinstance(part, nn.BatchNorm2d)]
            nn.init.zeros_(norms[-1].weight)


def _timm_body(spec: Spec, weights: Path | None) -> Body:
    try:
        if weights and is_ours(weights):  # it has our keys, which timm cannot read
            body = blank_body(spec)
            load_backbone(body, weights, spec.name)
        else:
            with _Undrawn() if weights else contextlib.nullcontext():
                body = standard.timm_network(spec, str(weights) if weights else None)
    except (RuntimeError, KeyError, AssertionError, ValueError, TypeError) as error:
        cause = " ".join(str(error).split())[:200]
        source = f" from {weights}" if weights else ""
        raise UserError(
            f"Cannot build {spec.name} at {spec.image_size} px{source}: {cause}"
        ) from None
    sizes = range(spec.image_size, spec.image_size + 512)
    fitting = next(
        (size for size in sizes if takes(body.backbone, spec.network_channels, size)), None
    )
    if fitting != spec.image_size:
        advice = f"the next size that fits is {fitting}" if fitting else "try 224"
        raise UserError(f"{spec.name} cannot take --image-size {spec.image_size}; {advice}.")
    return body


def takes(network: nn.Module, channels: int, size: int) -> bool:
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, channels, size, size))
    except (RuntimeError, AssertionError, ValueError):
        return False
    return True
