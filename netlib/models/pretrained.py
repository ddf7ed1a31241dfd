"""ImageNet weights: their normalisation, and loading them whole or not at all."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from netlib.base.errors import UserError
from netlib.models.spec import IMAGENET_MEAN, IMAGENET_STD, Body, Normalisation

TIMM_VGG_DENSE = {"0": "pre_logits.fc1", "3": "pre_logits.fc2"}


def timm_config(name: str, source: str) -> Any:
    """How timm's weights were trained, or None for a model that is not timm's."""
    if not name.startswith("timm/"):
        return None
    import timm

    known = source.startswith("timm/") and timm.is_model_pretrained(source.removeprefix("timm/"))
    return timm.get_pretrained_cfg((source if known else name).removeprefix("timm/"))


def normalisation_of(name: str, source: str) -> Normalisation:
    """The mean and deviation that the weights were trained with."""
    config = timm_config(name, source)
    return (tuple(config.mean), tuple(config.std)) if config else (IMAGENET_MEAN, IMAGENET_STD)


def load_backbone(body: Body, path: Path, name: str) -> None:
    """Fill every weight of `body` from a file with torchvision's, timm's or netlib's keys."""
    stored = load_file(path)
    wanted: list[tuple[torch.Tensor, tuple[str, ...]]] = [
        (tensor, (key, f"backbone.{key}")) for key, tensor in body.backbone.state_dict().items()
    ]
    for key, tensor in body.dense.state_dict().items():
        layer, _, kind = key.partition(".")
        aliases = (f"classifier.{key}", f"dense.{key}", f"{TIMM_VGG_DENSE.get(layer)}.{kind}")
        wanted.append((tensor, aliases))
    used = set()
    for tensor, keys in wanted:
        key = next((key for key in keys if key in stored), keys[0])
        # Older files lack batch norm's step counter, which nothing reads.
        found = stored.get(key, torch.tensor(0) if key.endswith("num_batches_tracked") else None)
        if found is not None and found.ndim == 4 and found.shape[1] == 3 != tensor.shape[1]:
            from timm.models import adapt_input_conv

            found = adapt_input_conv(tensor.shape[1], found)  # for images with other bands
        if found is None or found.numel() != tensor.numel():
            raise UserError(f"{path} does not hold {name} weights: {key} is missing or differs.")
        tensor.copy_(found.reshape(tensor.shape))
        used.add(key)
    if extra := [key for key in stored.keys() - used if "layer" in key or "features" in key]:
        raise UserError(f"{path} does not hold {name} weights: it also has {min(extra)}.")
