"""The small networks: the LeNets, cnn4 and fastnet."""

from itertools import pairwise

from torch import Tensor, nn

from netlib.models.spec import Body, Spec


def lenet(spec: Spec, relu: bool = False, batch_norm: bool = False) -> Body:
    activation = nn.ReLU if relu else nn.Sigmoid

    def conv(inputs: int, outputs: int, padding: int) -> list[nn.Module]:
        norm = [nn.BatchNorm2d(outputs)] if batch_norm else []
        # ReLU and max pool commute, and pooling first leaves a quarter of the work.
        tail = [nn.MaxPool2d(2), nn.ReLU()] if relu else [nn.Sigmoid(), nn.AvgPool2d(2)]
        return [nn.Conv2d(inputs, outputs, 5, padding=padding), *norm, *tail]

    def dense(inputs: int, outputs: int) -> list[nn.Module]:
        norm = [nn.BatchNorm1d(outputs)] if batch_norm else []
        return [nn.Linear(inputs, outputs), *norm, activation()]

    backbone = nn.Sequential(*conv(spec.channels, 6, 2), *conv(6, 16, 0), nn.Flatten())
    return Body(backbone, nn.Sequential(*dense(16 * _lenet_area(spec), 120), *dense(120, 84)), 84)


def lenet_wide(spec: Spec) -> Body:
    backbone = nn.Sequential(
        *(nn.Conv2d(spec.channels, 10, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
    )
    dense = nn.Sequential(nn.Linear(20 * _lenet_area(spec), 500), nn.ReLU(), nn.Dropout(0.5))
    return Body(backbone, dense, 500)


def _lenet_area(spec: Spec) -> int:
    return ((spec.image_size // 2 - 4) // 2) ** 2


def cnn4(spec: Spec) -> Body:
    """As published, with max pool as its only non-linearity."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((spec.channels, 24, 48, 96, 48)):
        layers += [
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            nn.MaxPool2d(2),
        ]
    dense = nn.Sequential(nn.Dropout(0.5), nn.Linear(48 * (spec.image_size // 16) ** 2, 512))
    return Body(nn.Sequential(*layers, nn.Flatten()), dense, 512)


class Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def fastnet(spec: Spec) -> Body:
    """Stages of conv, pool and a residual conv, until the map is at most 7 pixels wide."""

    def block(inputs: int, outputs: int, *pool: nn.Module) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [conv, *pool, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    width, side = 32, spec.image_size
    if side > 32:
        layers, side = block(spec.channels, width, nn.MaxPool2d(2)), side // 2
    else:  # a small image has no detail to spare
        layers = block(spec.channels, width)
    while side > 7:
        wider = min(2 * width, 128)
        layers += [*block(width, wider, nn.MaxPool2d(2)), Residual(*block(wider, wider))]
        width, side = wider, side // 2
    return Body(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), nn.Identity(), width)
