"""How alike two thumbnails are: roughly by their sketches, and closely once they are aligned."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from netlib.data.decode import THUMBNAIL

WAVES, TILT = 7, 0.25  # along each side of a sketch, and the power of their frequency as a weight
TURNS = 8  # ways to flip and turn a square, numbered by bits: left-right, upside down, transposed
CROPPED = 0.93  # of the side
# The ways in which an image is sought: its turn, and the left, top and side of the part taken.
VIEWS = (
    *((turn, 0.0, 0.0, 1.0) for turn in range(TURNS)),
    *((0, x * (1 - CROPPED), y * (1 - CROPPED), CROPPED) for x in (0, 1) for y in (0, 1)),
)
ALIGNED_SIDE, ALIGNING_STEPS, ALIGNING_BLUR = 16, 3, 1.5
MOST_SHIFT = 0.3  # of the half side, and the same for the change of scale
DETAIL = (0.6, 2.0)  # lies between two blurs of these widths
FAINTEST = 0.25  # of an image's mean energy: below it, texture is taken for noise


def turned(squares: np.ndarray, turn: int) -> np.ndarray:
    squares = squares[:, :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return squares.transpose(0, 2, 1) if turn & 4 else squares


def sketches(thumbnails: np.ndarray, views: int = 1) -> np.ndarray:
    """N x views unit vectors of the lowest frequencies, which a slight crop changes least."""
    filters = torch.cat([_filters(*view) for view in VIEWS[:views]])
    values = torch.tensor(thumbnails).flatten(1).float() @ filters.T
    return functional.normalize(values.unflatten(1, (views, -1)), dim=2).numpy()


@functools.cache
def _filters(turn: int, left: float, top: float, side: float) -> Tensor:
    def waves(start: float) -> np.ndarray:
        places = ((np.arange(THUMBNAIL) + 0.5) / THUMBNAIL - start) / side
        window = np.sin(np.pi * places).clip(0) ** 0.5
        return np.asarray(np.cos(np.pi * np.arange(WAVES)[:, None] * places) * window)

    filters = np.einsum("ay,bx->abyx", waves(top), waves(left)).reshape(WAVES**2, -1)
    filters -= filters[0] * filters.sum(1, keepdims=True) / filters[0].sum()  # blind to brightness
    # Photos are mostly their very lowest frequencies, which would drown the rest.
    filters *= np.hypot(*np.indices((WAVES, WAVES))).reshape(-1, 1) ** TILT
    sources = turned(np.arange(THUMBNAIL**2).reshape(1, THUMBNAIL, -1), turn)
    return torch.tensor(filters[1:, sources.ravel().argsort()], dtype=torch.float32)


def differences(firsts: np.ndarray, seconds: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """One less the correlation of their detail, with each first turned, shifted and zoomed."""
    moving = np.empty_like(firsts)
    for turn in range(TURNS):
        moving[turns == turn] = turned(firsts[turns == turn], turn)
    one, other = torch.from_numpy(moving).float(), torch.tensor(seconds).float()
    warp = torch.zeros(len(one), 2, 2)  # for x and y: the change of scale, and the shift
    smooth = _smoothing(ALIGNED_SIDE, ALIGNING_BLUR)
    for _ in range(ALIGNING_STEPS):
        warp += _correction(*_overlaid(one, other, warp, smooth))
        warp.clamp_(-MOST_SHIFT, MOST_SHIFT)
    a, b, inside = _overlaid(one, other, warp, torch.eye(THUMBNAIL))
    a, b = (_detail(values, inside).flatten(1) for values in (a, b))
    # A flat image has no detail but that of rounding, and is like no other.
    return (1 - functional.cosine_similarity(a, b, eps=THUMBNAIL / 8)).numpy()


@functools.cache
def _smoothing(side: int, width: float) -> Tensor:
    """side x THUMBNAIL: a Gaussian blur and a resize in one."""
    centres = (torch.arange(side) + 0.5) * THUMBNAIL / side - 0.5
    weights = (
        (-0.5 * ((centres[:, None] - torch.arange(THUMBNAIL)) / width) ** 2).clamp(min=-20).exp()
    )
    return weights / weights.sum(1, keepdim=True)


def _overlaid(
    one: Tensor, other: Tensor, warp: Tensor, smooth: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each moves half of the way, so that both are blurred alike. Also gives where both are."""
    side = len(smooth)
    places = (torch.arange(side) + 0.5) * 2 / side - 1
    moves = (warp[..., :1] * places + warp[..., 1:]) / 2
    inside = ((places + moves).abs() < 1) & ((places - moves).abs() < 1)
    moved = []
    for values, sign in ((one, 1), (other, -1)):
        at = ((places + sign * moves + 1) * side / 2 - 0.5).clamp(0, side - 1.001)
        rows = torch.lerp(smooth[at.long()], smooth[at.long() + 1], at.frac()[..., None])
        moved.append(rows[:, 1] @ values @ rows[:, 0].mT)
    return moved[0], moved[1], (inside[:, 1, :, None] & inside[:, 0, None, :]).float()


def _correction(one: Tensor, other: Tensor, inside: Tensor) -> Tensor:
    """A step of Lucas and Kanade's method, with brightness and contrast free."""
    side = one.shape[1]
    places = ((torch.arange(side) + 0.5) * 2 / side - 1)[1:-1]
    inside = inside[:, 1:-1, 1:-1]
    one, other = (functional.layer_norm(values, (side, side)) for values in (one, other))
    both = (one + other) / 2
    across = (both[:, 1:-1, 2:] - both[:, 1:-1, :-2]) * (side / 4)
    down = (both[:, 2:, 1:-1] - both[:, :-2, 1:-1]) * (side / 4)
    terms = (across * places, across, down * places[:, None], down, both[:, 1:-1, 1:-1], inside)
    columns = (torch.stack([*terms, (other - one)[:, 1:-1, 1:-1]], 1) * inside[:, None]).flatten(2)
    products = columns[:, :-1] @ columns.mT
    solution = torch.linalg.solve(products[..., :-1] + side * torch.eye(6), products[..., -1])
    return solution[:, :4].unflatten(1, (2, 2))


def _detail(values: Tensor, inside: Tensor) -> Tensor:
    """Faint texture counts nearly as much as an outline, which different things may share."""
    near, wide = (_smoothing(THUMBNAIL, width) for width in DETAIL)
    detail = (near @ values @ near.T - wide @ values @ wide.T) * inside
    energy = wide @ detail.square() @ wide.T
    return detail * (energy + FAINTEST * energy.mean((1, 2), True) + 0.01).rsqrt()
