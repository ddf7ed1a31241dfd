"""The outputs of several of a network's parts, side by side."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class Taps(nn.Module):
    def __init__(
        self,
        parts: list[nn.Module],
        taps: Sequence[int],
        whole: Sequence[int] = (),
        pool: Callable[[Tensor], Tensor] = lambda maps: maps.mean((1, 2)),
    ) -> None:
        """Maps, N x H x W x C, go through `pool` unless their tap is `whole`."""
        super().__init__()
        self.parts, self._taps, self._whole = nn.ModuleList(parts[: max(taps) + 1]), taps, whole
        self._pool = pool
        self.shapes: dict[int, tuple[int, ...]] = {}

    def forward(self, values: Tensor) -> Tensor:
        outputs = []
        for at, part in enumerate(self.parts):
            values = part(values)
            if at in self._taps:
                output = values.float().movedim(1, -1)
                if output.ndim == 4 and at not in self._whole:
                    output = self._pool(output)
                self.shapes[at] = output.shape[1:]
                outputs.append(output.flatten(1))
        return torch.cat(outputs, 1)
