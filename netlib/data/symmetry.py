"""Which flips keep an image's class, measured on the training images without any network.

A flip is safe if each class's flipped images look like its unflipped ones. Left arrows fail that,
and so do digits and shoes that all point one way. The test errs towards not flipping, which costs
little, where a wrong flip merges two classes.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from netlib.data.dataset import Dataset
from netlib.data.feed import Feed
from netlib.data.order import first_of_each_class

SIDE = 49  # odd at both scales, so that a strided filter sees an image and its mirror alike
FILTERS, FILTER_SIDE, LAYOUT_FILTERS = 64, 7, 16
SAMPLE, FEWEST_PER_CLASS, BATCH = 1000, 32, 64
MOST_IMAGES = 10_000
# The mean cosine over all classes, past which the images have a direction. A photo's up is faint
# to these filters, and upside-down photos only waste steps, so that takes more proof.
SIDEWAYS_LEAN, UPRIGHT_LEAN, FEWEST_TO_OVERTURN = 0.02, 0.014, 256
CLASS_LEAN, CLASS_CERTAINTY = 0.1, 5  # for one class alone: its mean cosine, and standard errors
TOLD_APART = 3  # standard errors between classes


class Flips(NamedTuple):
    """Each is judged only if those before it are safe."""

    horizontal: bool = False
    vertical: bool = False
    diagonal: bool = False


def view(images: Tensor, number: int) -> Tensor:
    """One of a square's eight. The bits of `number` are the `Flips`, in their order."""
    axes = [axis for bit, axis in ((1, -1), (2, -2)) if number & bit]
    images = images.flip(axes) if axes else images
    return images.transpose(-1, -2) if number & 4 else images


def safe_flips(dataset: Dataset, seed: int) -> Flips:
    rows = _sample(dataset, seed)
    feed = Feed(dataset.images.pixels, torch.device("cpu"), size=SIDE)
    return flips_of(torch.cat([*feed.in_order(rows, BATCH)]), dataset.kinds[rows])


def flips_of(images: Tensor, labels: np.ndarray) -> Flips:
    classes = [torch.from_numpy(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    plain, safe = _features(images), []
    for number in (1, 2, 4) if len(images) >= FEWEST_TO_OVERTURN else (1,):
        lean = SIDEWAYS_LEAN if number == 1 else UPRIGHT_LEAN
        if not _keeps_classes(plain, _features(view(images, number)), classes, lean):
            break
        safe.append(True)
    return Flips(*safe)


def _sample(dataset: Dataset, seed: int) -> np.ndarray:
    rows = np.random.default_rng(seed).permutation(dataset.rows["train"])
    each = max(FEWEST_PER_CLASS, SAMPLE // len(dataset.classes))
    return first_of_each_class(rows, dataset.kinds, each)[:MOST_IMAGES]


def _keeps_classes(
    plain: list[Tensor], flipped: list[Tensor], classes: list[Tensor], lean: float
) -> bool:
    classes = [members for members in classes if len(members) > 1]
    if len(classes) < 2:
        return False
    sums = []
    for before, after in zip(plain, flipped, strict=True):
        spread = torch.cat([before, after]).std(0) + 1e-6
        if _leans(_directions((before - after) / spread), classes, lean):
            return False
        sums.append(_directions((before + after - (before + after).mean(0)) / spread))
    # Filters that cannot tell two classes apart are also blind to a flip that swaps them.
    return _told_apart(_directions(torch.cat(sums, 1)), classes)


def _leans(changes: Tensor, classes: list[Tensor], limit: float) -> bool:
    """Whether the flip changes a class's images all in one way. By chance, the cosines sum to 0."""
    means = []
    for members in classes:
        cosines = _cosines(changes[members])
        means.append(float(cosines.sum()) / (len(members) * (len(members) - 1)))
        certain = cosines.sum() > CLASS_CERTAINTY * (2 * cosines.square().sum()).sqrt()
        if means[-1] > CLASS_LEAN and certain:
            return True
    return float(np.mean(means)) > limit


def _told_apart(features: Tensor, classes: list[Tensor]) -> bool:
    """Whether the classes' means differ: on the whole, and for every pair of large ones."""
    sizes = torch.tensor([float(len(members)) for members in classes])
    means = torch.stack([features[members].mean(0) for members in classes])
    groups = [features[members] - mean for members, mean in zip(classes, means, strict=True)]
    pairs = sizes * (sizes - 1)
    luck = torch.stack([group.square().sum() for group in groups]) / pairs
    error = (2 * torch.stack([_cosines(group).square().sum() for group in groups]) / pairs).sqrt()
    error = error / sizes + 1e-9
    distances = (torch.cdist(means, means).square() - luck - luck[:, None]).fill_diagonal_(0)
    standard = distances / (error + error[:, None])
    overall = standard.sum() / len(classes) / (len(classes) - 1) ** 0.5
    large = sizes >= FEWEST_PER_CLASS
    among_large = standard.fill_diagonal_(torch.inf)[large][:, large]
    return bool(overall >= TOLD_APART and (among_large >= TOLD_APART).all())


def _cosines(directions: Tensor) -> Tensor:
    return (directions @ directions.T).fill_diagonal_(0)


def _directions(vectors: Tensor) -> Tensor:
    # Below `eps` lies the rounding noise of an image that is its own mirror image.
    return functional.normalize(vectors, eps=0.1)


def _features(images: Tensor) -> list[Tensor]:
    """Two kinds: the shapes that an image holds anywhere, and where its edges and colours lie."""
    noise = torch.randn(FILTERS, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    filters = functional.interpolate(noise, FILTER_SIDE, mode="bicubic", align_corners=True)
    filters = filters - filters.mean((2, 3), keepdim=True)
    batches = []
    for batch in images.split(BATCH):
        grey = batch.mean(1, keepdim=True)
        grey = grey / (grey.std((2, 3), keepdim=True) + 0.01)
        shapes, layout = [], [functional.adaptive_avg_pool2d(batch, 5)]
        for maps in (grey, functional.avg_pool2d(grey, 3, 2, 1, count_include_pad=False)):
            answers = functional.conv2d(maps, filters, stride=2)
            high, low = answers.amax((2, 3)), answers.amin((2, 3))
            power = answers.square().mean((2, 3)) + 1e-6
            shapes += [high, low, power.sqrt(), answers.pow(3).mean((2, 3)) / power**1.5]
            layout.append(functional.adaptive_avg_pool2d(answers[:, :LAYOUT_FILTERS].abs(), 3))
        batches.append([torch.cat([p.flatten(1) for p in kind], 1) for kind in (shapes, layout)])
    return [torch.cat(kind) for kind in zip(*batches, strict=True)]
