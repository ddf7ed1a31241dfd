"""A linear head in closed form: least squares on the classes' indicators, with a ridge penalty."""

from typing import NamedTuple

import torch
from torch import Tensor

PENALTIES = [10 ** (power / 2) for power in range(-6, 4)]  # times the number of images


class Ridge(NamedTuple):
    weight: Tensor  # classes x features, as in nn.Linear
    bias: Tensor
    held_out: Tensor  # for each training image as if it had been left out, then for validation


def fit_ridge(features: Tensor, wanted: Tensor, importance: Tensor) -> Ridge:
    """The first `len(importance)` rows are fitted, and the rest validate.

    One decomposition serves every penalty. It also gives each training image's answer without
    that image, so a small validation set does not choose alone.
    """
    count = len(importance)
    shares = (importance / importance.sum()).double()[:, None]
    roots, features, wanted = (count * shares).sqrt(), features.double(), wanted.double()
    centre, prior = (shares * features[:count]).sum(0), (shares * wanted[:count]).sum(0)
    variance = features[:count].var(0, correction=0)
    spread = (variance + variance.median()).sqrt() + 1e-9  # a flat feature is not blown up
    inputs, aims = (features - centre) / spread, wanted - prior
    left, singular, right = _decomposed(roots * inputs[:count])
    along, validating = left.T @ (roots * aims[:count]), inputs[count:] @ right

    def solved(penalty: float) -> tuple[Tensor, Tensor]:
        kept = singular.square() / (singular.square() + penalty * count)
        solution = (kept / singular)[:, None] * along
        misses = aims[:count] - (left * kept) @ along / roots
        leverage = (left.square() @ kept)[:, None] + shares
        answers = aims[:count] - misses / (1 - leverage).clamp(min=1e-9)
        return solution, torch.cat([answers, validating @ solution])

    solution, answers = min(
        map(solved, PENALTIES), key=lambda s: float((s[1] - aims).square().sum())
    )
    weight = (right @ solution).T / spread
    return Ridge(weight.float(), (prior - weight @ centre).float(), (answers + prior).float())


def _decomposed(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Its thin SVD, from the smaller Gram matrix, which is several times faster."""
    if matrix.shape[0] < matrix.shape[1]:
        right, singular, left = _decomposed(matrix.T)
        return left, singular, right
    squares, right = torch.linalg.eigh(matrix.T @ matrix)
    kept = squares > 1e-9 * squares[-1].clamp(min=1)
    singular, right = squares[kept].sqrt(), right[:, kept]
    return matrix @ right / singular, singular, right
