"""torchvision's and timm's networks, fitted to the data's channels and image size."""

from collections import OrderedDict
from typing import Any

from torch import nn

from netlib.models.spec import Body, Spec


def _torchvision(spec: Spec) -> Any:
    from torchvision import models

    return models.get_model(spec.name.replace("-", "_"))


def _with_channels(conv: Any, spec: Spec) -> nn.Conv2d:
    geometry = (conv.out_channels, conv.kernel_size, conv.stride, conv.padding)
    return nn.Conv2d(spec.network_channels, *geometry, bias=conv.bias is not None)


def resnet(spec: Spec) -> Body:
    network = _torchvision(spec)
    width, network.fc = network.fc.in_features, nn.Identity()
    network.conv1 = _with_channels(network.conv1, spec)
    return Body(network, nn.Identity(), width)


def vgg(spec: Spec) -> Body:
    return _convs_then_dense(spec, 512 * (spec.image_size // 32) ** 2)


def alexnet(spec: Spec) -> Body:
    return _convs_then_dense(spec, 256 * ((spec.image_size - 31) // 32) ** 2)


def _convs_then_dense(spec: Spec, flat_width: int) -> Body:
    network = _torchvision(spec)
    network.features[0] = _with_channels(network.features[0], spec)
    dense = network.classifier[:-1]
    # Pretrained dense layers need their original input width; new ones take the map as it is.
    if not spec.pretrained:
        network.avgpool = nn.Identity()
        first = next(at for at, layer in enumerate(dense) if isinstance(layer, nn.Linear))
        dense[first] = nn.Linear(flat_width, 4096)
    parts = OrderedDict(features=network.features, pool=network.avgpool, flatten=nn.Flatten())
    return Body(nn.Sequential(parts), dense, 4096)


def timm_input(spec: Spec) -> dict[str, Any]:
    """The options that fit one of timm's networks to the images. Only some take a size."""
    import timm

    config = timm.get_pretrained_cfg(spec.name.removeprefix("timm/"))
    size = {"img_size": spec.image_size} if config and config.fixed_input_size else {}
    return {"in_chans": spec.network_channels, **size}


def timm_network(spec: Spec, weights_file: str | None = None) -> Body:
    import timm

    network: Any = timm.create_model(
        spec.name.removeprefix("timm/"),
        pretrained=weights_file is not None,
        pretrained_cfg_overlay={"file": weights_file, "custom_load": False},
        drop_path_rate=spec.drop_path or None,
        **timm_input(spec),
    )
    # Only now: asked for another head, timm would load weights without checking that all are there.
    network.reset_classifier(0)
    return Body(network, nn.Identity(), getattr(network, "head_hidden_size", network.num_features))
