"""How alike two thumbnails are: roughly by their sketches, and closely once they are aligned."""

import functools
import math

import numpy as np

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
    filters = np.concatenate([_filters(*view) for view in VIEWS[:views]])
    values = thumbnails.reshape(len(thumbnails), -1).astype(np.float32) @ filters.T
    values = values.reshape(len(thumbnails), views, -1)
    return np.asarray(values / np.sqrt(np.vecdot(values, values)).clip(1e-9)[..., None])


@functools.cache
def _filters(turn: int, left: float, top: float, side: float) -> np.ndarray:
    def waves(start: float) -> np.ndarray:
        places = ((np.arange(THUMBNAIL) + 0.5) / THUMBNAIL - start) / side
        window = np.sin(np.pi * places).clip(0) ** 0.5
        return np.asarray(np.cos(np.pi * np.arange(WAVES)[:, None] * places) * window)

    filters = np.einsum("ay,bx->abyx", waves(top), waves(left)).reshape(WAVES**2, -1)
    filters -= filters[0] * filters.sum(1, keepdims=True) / filters[0].sum()  # blind to brightness
    # Photos are mostly their very lowest frequencies, which would drown the rest.
    filters *= np.hypot(*np.indices((WAVES, WAVES))).reshape(-1, 1) ** TILT
    sources = turned(np.arange(THUMBNAIL**2).reshape(1, THUMBNAIL, -1), turn)
    return np.asarray(filters[1:, sources.ravel().argsort()], np.float32)


def differences(firsts: np.ndarray, seconds: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """One less the correlation of their detail, with each first turned, shifted and zoomed."""
    one, other = np.empty(firsts.shape, np.float32), seconds.astype(np.float32)
    for turn in range(TURNS):
        one[turns == turn] = turned(firsts[turns == turn], turn)
    warp = np.zeros((len(one), 2, 2), np.float32)  # for x and y: the change of scale, and the shift
    smooth = _smoothing(ALIGNED_SIDE, ALIGNING_BLUR)
    for _ in range(ALIGNING_STEPS):
        warp = (warp + _correction(*_overlaid(one, other, warp, smooth))).clip(
            -MOST_SHIFT, MOST_SHIFT
        )
    *aligned, inside = _overlaid(one, other, warp, np.eye(THUMBNAIL, dtype=np.float32))
    a, b = (_detail(values, inside).reshape(len(one), -1) for values in aligned)
    # A flat image has no detail but that of rounding, and is like no other.
    lengths = (np.sqrt(np.vecdot(values, values)).clip(THUMBNAIL / 8) for values in (a, b))
    return np.asarray(1 - np.vecdot(a, b) / math.prod(lengths))


def _places(side: int) -> np.ndarray:
    """Of the pixels' centres, from -1 to 1."""
    return (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1


@functools.cache
def _smoothing(side: int, width: float) -> np.ndarray:
    """side x THUMBNAIL: a Gaussian blur and a resize in one."""
    distances = (_places(side)[:, None] - _places(THUMBNAIL)) * THUMBNAIL / 2
    weights = np.exp((-0.5 * (distances / width) ** 2).clip(-20))
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _overlaid(
    one: np.ndarray, other: np.ndarray, warp: np.ndarray, smooth: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each moves half of the way, so that both are blurred alike. Also gives where both are."""
    side, places, slopes = len(smooth), _places(len(smooth)), np.diff(smooth, axis=0)
    moves = (warp[..., :1] * places + warp[..., 1:]) / 2
    inside = np.abs(places) + np.abs(moves) < 1
    moved = []
    for values, sign in ((one, 1), (other, -1)):
        past, at = np.modf(((places + sign * moves + 1) * side / 2 - 0.5).clip(0, side - 1.001))
        rows = slopes.take(at.astype(int), 0) * past[..., None] + smooth.take(at.astype(int), 0)
        moved.append(rows[:, 1] @ values @ rows[:, 0].mT)
    return moved[0], moved[1], (inside[:, 1, :, None] & inside[:, 0, None, :]).astype(np.float32)


def _correction(one: np.ndarray, other: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A step of Lucas and Kanade's method, with brightness and contrast free."""
    side, inner = one.shape[1], np.s_[:, 1:-1, 1:-1]
    places, inside = _places(side)[1:-1], inside[inner]
    one, other = (values - values.mean((1, 2), keepdims=True) for values in (one, other))
    one, other = (v / np.sqrt((v * v).mean((1, 2), keepdims=True) + 1e-5) for v in (one, other))
    both = (one + other) / 2
    across = (both[:, 1:-1, 2:] - both[:, 1:-1, :-2]) * (side / 4)
    down = (both[:, 2:, 1:-1] - both[:, :-2, 1:-1]) * (side / 4)
    terms = (across * places, across, down * places[:, None], down, both[inner], inside)
    columns = np.stack([*terms, (other - one)[inner]], 1) * inside[:, None]
    columns = columns.reshape(len(one), 1 + len(terms), -1)
    products = columns[:, :-1] @ columns.mT
    damped = products[..., :-1] + side * np.eye(len(terms), dtype=np.float32)
    return np.asarray(np.linalg.solve(damped, products[..., -1:])[:, :4].reshape(-1, 2, 2))


def _detail(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Faint texture counts nearly as much as an outline, which different things may share."""
    near, wide = (_smoothing(THUMBNAIL, width) for width in DETAIL)
    detail = (near @ values @ near.T - wide @ values @ wide.T) * inside
    energy = wide @ np.square(detail) @ wide.T
    return np.asarray(
        detail / np.sqrt(energy + FAINTEST * energy.mean((1, 2), keepdims=True) + 0.01)
    )
