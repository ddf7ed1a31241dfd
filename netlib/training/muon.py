"""Muon: momentum made orthogonal for each matrix, and Nesterov's AdamW for all other weights.

It takes the steps of timm's Muon. That one issues some forty operations for each matrix, which
leaves a GPU idle on a small network; here a stack of matrices shares them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# Five Newton-Schulz steps, with the coefficients of Keller Jordan's modded-nanogpt.
POLYNOMIALS = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)
EPSILON, BETAS = 1e-7, (0.9, 0.95)
ADAMW_SIZE = 0.2  # the root mean square of AdamW's updates, so that one rate serves both
NARROWEST, MOST_OBLONG = 4, 128
MOST_PADDED = 2**22  # values. Up to here, a GPU computes zeros faster than it starts more kernels


class Muon(torch.optim.Optimizer):
    _step_supports_amp_scaling = True  # so that fp16 need not ask the card about an overflow

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, momentum: float, dtype: torch.dtype
    ) -> None:
        """Matrices are made orthogonal in `dtype`."""
        super().__init__(groups, {"lr": lr, "weight_decay": 0.0, "fused": True})
        self._momentum, self._dtype = momentum, dtype
        self._stacks: dict[tuple[torch.Size, ...], list[_Stack]] = {}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            trained = [p for p in group["params"] if p.grad is not None]
            overflow = getattr(self, "found_inf", None)
            if overflow is not None and trained:
                self._unscale([p.grad for p in trained])
            if matrices := [p for p in trained if _is_matrix(p.shape)]:
                self._step_matrices(matrices, group, overflow)
            if others := [p for p in trained if not _is_matrix(p.shape)]:
                self._step_others(others, group, overflow)

    def _unscale(self, gradients: list[Tensor]) -> None:
        if (scale := getattr(self, "grad_scale", None)) is not None:
            torch._foreach_div_(gradients, scale)
        for gradient in gradients:
            gradient.nan_to_num_(0, 0, 0)

    def _step_matrices(self, weights: list[Any], group: Any, overflow: Tensor | None) -> None:
        gradients, moments = [p.grad for p in weights], self._moments(weights, "momentum_buffer")
        _average(moments, gradients, self._momentum, overflow)
        updates = list(torch._foreach_lerp(gradients, moments, self._momentum))
        shapes = tuple(p.shape for p in weights)
        if shapes not in self._stacks:
            self._stacks[shapes] = _stacked(shapes, weights[0].device, self._dtype)
        for stack in self._stacks[shapes]:
            stack.make_orthogonal(updates)
        torch._foreach_mul_(updates, [ADAMW_SIZE * max(_sides(shape)) ** 0.5 for shape in shapes])
        torch._foreach_add_(updates, weights, alpha=group["weight_decay"])
        torch._foreach_mul_(
            updates, group["lr"] * (1 - overflow) if overflow is not None else group["lr"]
        )
        torch._foreach_sub_(weights, updates)

    def _step_others(self, weights: list[Any], group: Any, overflow: Tensor | None) -> None:
        gradients, moments = [p.grad for p in weights], self._moments(weights, "exp_avg")
        _average(moments, gradients, BETAS[0], overflow)
        for weight in weights:
            if "step" not in self.state[weight]:
                self.state[weight]["step"] = torch.zeros((), device=weight.device)
        # AdamW averages the gradient into a copy once more, which is Nesterov's look ahead.
        adamw(
            weights,
            gradients,
            list(torch._foreach_mul(moments, 1)),
            self._moments(weights, "exp_avg_sq"),
            [],
            [self.state[weight]["step"] for weight in weights],
            fused=True,
            found_inf=overflow,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=EPSILON,
            maximize=False,
        )

    def _moments(self, weights: list[Tensor], kind: str) -> list[Tensor]:
        for weight in weights:
            if kind not in self.state[weight]:
                self.state[weight][kind] = torch.zeros_like(weight)
        return [self.state[weight][kind] for weight in weights]


def _average(
    moments: list[Tensor], gradients: list[Tensor], kept: float, overflow: Tensor | None
) -> None:
    if overflow is None:
        torch._foreach_lerp_(moments, gradients, 1 - kept)
    else:
        torch._foreach_lerp_(moments, gradients, [(1 - kept) * (1 - overflow)] * len(moments))


def _sides(shape: torch.Size) -> tuple[int, int]:
    return shape[0], shape[1:].numel()


def _is_matrix(shape: torch.Size) -> bool:
    """Not a depthwise kernel or an embedding of one token, nor one that is nearly a vector."""
    if len(shape) < 2 or 1 in shape[:2]:
        return False
    short, long = sorted(_sides(shape))
    return short >= NARROWEST and long <= MOST_OBLONG * short


class _Stack:
    """Matrices laid on their long side, in one tensor. Padding stays zero and changes nothing."""

    def __init__(
        self, shapes: dict[int, torch.Size], device: torch.device, dtype: torch.dtype
    ) -> None:
        short, long = _extent([*shapes.values()])
        self._places = [*shapes]
        self._values = torch.zeros(2, len(shapes), short, long, device=device, dtype=dtype).unbind()
        self._turned = [values.mT for values in self._values]
        self._squares = torch.zeros(
            2, len(shapes), short, short, device=device, dtype=dtype
        ).unbind()
        self._given, self._found = (
            [*map(_part, self._values[at], shapes.values())] for at in (0, len(POLYNOMIALS) % 2)
        )

    def make_orthogonal(self, updates: list[Tensor]) -> None:
        own, (gram, factor) = [updates[at] for at in self._places], self._squares
        torch._foreach_copy_(self._given, own)
        lengths = torch.linalg.vector_norm(self._values[0], dim=(1, 2), keepdim=True)
        self._values[0].div_(lengths.clamp_(min=EPSILON))
        for turn, (first, third, fifth) in enumerate(POLYNOMIALS):
            values, following = self._values[turn % 2], self._values[1 - turn % 2]
            torch.bmm(values, self._turned[turn % 2], out=gram)
            torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth, out=factor)
            torch.baddbmm(values, factor, values, beta=first, out=following)
        torch._foreach_copy_(own, self._found)


def _extent(shapes: Sequence[torch.Size]) -> tuple[int, int]:
    return max(min(_sides(shape)) for shape in shapes), max(max(_sides(shape)) for shape in shapes)


def _part(matrix: Tensor, shape: torch.Size) -> Tensor:
    rows, columns = _sides(shape)
    return (matrix.mT if rows > columns else matrix)[:rows, :columns].unflatten(1, shape[1:])


def _stacked(
    shapes: Sequence[torch.Size], device: torch.device, dtype: torch.dtype
) -> list[_Stack]:
    short, long = _extent(shapes)
    padded = device.type != "cpu" and len(shapes) * short * long <= MOST_PADDED
    alike: dict[object, dict[int, torch.Size]] = defaultdict(dict)
    for place, shape in enumerate(shapes):
        alike[padded or _extent([shape])][place] = shape
    return [_Stack(members, device, dtype) for members in alike.values()]
