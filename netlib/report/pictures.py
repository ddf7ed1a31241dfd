"""Pictures of what the model sees: images, Grad-CAM and feature maps."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from netlib.models.classifier import Classifier

TILE = 112
FEATURE_LAYERS, FEATURE_CHANNELS = 2, 16
CAM_SIDE = 4  # the smallest map that can say where the model looked


def picture(image: Tensor, side: int = TILE) -> Image.Image:
    """From C x H x W, 0 to 1: three bands at most. Small images are enlarged without smoothing."""
    image = image[: 3 if len(image) >= 3 else 1]
    pixels = (image.detach().float().clamp(0, 1) * 255).round().byte().expand(3, -1, -1)
    smooth = Image.Resampling.NEAREST if image.shape[-1] < side else Image.Resampling.BILINEAR
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy()).resize((side, side), smooth)


def sheet(tiles: Sequence[Image.Image], columns: int = 8) -> Image.Image:
    pitch, columns = tiles[0].width + 2, min(columns, len(tiles))
    whole = Image.new("RGB", (columns * pitch, math.ceil(len(tiles) / columns) * pitch), "white")
    for at, tile in enumerate(tiles):
        whole.paste(tile, (at % columns * pitch, at // columns * pitch))
    return whole


def confusion_picture(confusion: Sequence[Sequence[int]]) -> Image.Image:
    counts = np.array(confusion)
    shares = torch.from_numpy(np.sqrt(counts / counts.sum(1, keepdims=True).clip(1))).float()
    ink = torch.tensor([0.87, 0.6, 0.33])[:, None, None]
    return picture(1 - shares * ink, len(counts) * max(1, 800 // len(counts)))


def look_inside(
    model: Classifier, images: Tensor
) -> tuple[list[Image.Image], dict[str, Image.Image]]:
    """Grad-CAM over each image, and the first image's feature maps by layer name."""
    outputs: dict[nn.Module, Tensor] = {}
    deepest: list[Tensor] = []
    convs: dict[nn.Module, str] = {
        m: name for name, m in model.named_modules() if isinstance(m, nn.Conv2d)
    }

    def keep(layer: nn.Module, _: object, output: object) -> None:
        if not isinstance(output, Tensor) or output.ndim != 4 or output.shape[2] != output.shape[3]:
            return
        if layer in convs and len(outputs) < FEATURE_LAYERS:
            outputs[layer] = output[0, :FEATURE_CHANNELS].detach().clone()
        if output.shape[2] >= CAM_SIDE and output.requires_grad and layer not in branches:
            deepest[:] = [output]

    # A map inside a residual block carries only part of what the next block sees.
    blocks = (
        block
        for block in model.backbone.modules()
        if hasattr(block, "conv2") and block is not model.backbone
    )
    branches = {layer for block in blocks for part in block.children() for layer in part.modules()}
    hooks = [layer.register_forward_hook(keep) for layer in model.backbone.modules()]
    try:
        logits = model.eval()(images.clone().requires_grad_())
    finally:
        for hook in hooks:
            hook.remove()
    maps = {
        convs[layer]: sheet([picture(_spread(channel)[None], 56) for channel in output], 16)
        for layer, output in outputs.items()
    }
    return (_grad_cam(images, logits, deepest[0]) if deepest else []), maps


def _grad_cam(images: Tensor, logits: Tensor, maps: Tensor) -> list[Image.Image]:
    (slopes,) = torch.autograd.grad(logits.amax(1).sum(), maps, allow_unused=True)
    if slopes is None or len(maps) != len(images):
        return []
    heat = (slopes.float().mean((2, 3), keepdim=True) * maps.detach()).sum(1, keepdim=True).relu()
    heat = functional.interpolate(heat, images.shape[2:], mode="bilinear")
    heat = heat / heat.amax((2, 3), keepdim=True).clamp(min=1e-12)
    glow = torch.cat([2 * heat, 2 * heat - 1, 0.6 - 2 * heat], 1).clamp(0, 1)
    return [picture(image) for image in 0.55 * images.mean(1, keepdim=True) + 0.45 * glow]


def _spread(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)
