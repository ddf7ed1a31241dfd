"""Order, sharing among processes, and each augmentation against torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as reference

from netlib.data import augment
from netlib.data.augment import Augmentation
from netlib.data.batches import TrainingBatches, examples
from netlib.data.feed import Feed
from netlib.data.order import Order

IMAGES = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
EVERYTHING = Augmentation(0.5, 0.5, 30, 0.1, 0.2, 0.3, 0.1, 0.5, 0.4, 1.0)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def warped(flips=(False, False), degrees=0.0, shift=(0, 0), zoom=1.0):
    each = (np.array([value] * 2) for value in (flips, degrees, shift, zoom))
    return augment.warp(IMAGES, torch.from_numpy(augment.warp_matrices(*each, 16)).float())


def test_flips():
    assert_close(warped((True, False)), reference.horizontal_flip(IMAGES))
    assert_close(warped((False, True)), reference.vertical_flip(IMAGES))


@pytest.mark.parametrize(
    ("degrees", "shift", "zoom"),
    [(25, (0, 0), 1), (0, (3, -2), 1), (0, (0, 0), 1.3), (-40, (1, 4), 0.8)],
)
def test_rotation_shift_and_scale(degrees, shift, zoom):
    flipped = reference.horizontal_flip(IMAGES)
    expected = reference.affine(
        flipped, degrees, list(shift), zoom, [0, 0], InterpolationMode.BILINEAR
    )
    assert_close(warped((True, False), degrees, shift, zoom), expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_colour_jitter_has_factors_for_each_image(channels):
    factors, images = torch.tensor([[1.3, 0.7, 1.4], [0.8, 1.2, 0.5]]), IMAGES[:, :channels]
    for ours, image, (light, contrast, colour) in zip(
        augment.jitter(images, factors), images, factors.tolist(), strict=True
    ):
        contrasted = reference.adjust_contrast(reference.adjust_brightness(image, light), contrast)
        assert_close(ours, reference.adjust_saturation(contrasted, colour))


def test_hue():
    turned = augment.turn_hue(IMAGES, torch.tensor([0.1, -0.4]))
    assert_close(
        turned,
        torch.stack([reference.adjust_hue(IMAGES[0], 0.1), reference.adjust_hue(IMAGES[1], -0.4)]),
    )


def test_erasing():
    erased = augment.transform(IMAGES, {"erase": torch.tensor([[2.0, 3, 7, 12], [4, 4, 4, 4]])})
    assert_close(
        erased, torch.stack([reference.erase(IMAGES[0], 2, 3, 5, 9, torch.tensor(0.0)), IMAGES[1]])
    )


def test_mixup_and_cutmix_weigh_labels_as_they_weigh_pixels():
    from torchvision.transforms.v2 import CutMix, MixUp

    drawn = {
        "blend": torch.tensor([0.3, 0]),
        "paste": torch.tensor([[0.0, 0, 0, 0], [2, 4, 10, 12]]),
    }
    mixed, foreign = augment.mix(IMAGES, IMAGES.roll(1, 0), drawn)
    common = {"labels": None, "batch_size": 2}
    assert_close(mixed[0], MixUp().transform(IMAGES, common | {"lam": 0.7})[0])
    assert_close(mixed[1], CutMix().transform(IMAGES, common | {"box": (4, 2, 12, 10)})[1])
    assert foreign.tolist() == pytest.approx([0.3, 0.25])


def batches(count, batch_size, pixels=None, **sharing):
    if pixels is None:
        pixels = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    order = Order(np.arange(count), batch_size, seed=3)
    source = Feed(pixels, torch.device("cpu"))
    return TrainingBatches(source, np.arange(count), order, EVERYTHING, 8, 3, **sharing)


def test_every_image_of_a_batch_gets_its_own_parameters():
    same = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8).repeat(16, 0)
    assert (
        len(examples(batches(16, 16, same).at(0).pieces[0], 8).inputs.flatten(1).unique(dim=0))
        == 16
    )


@given(st.integers(1, 200), st.integers(1, 64), st.integers(0, 5))
def test_an_epoch_holds_each_image_once_and_no_tiny_batch(count, batch_size, epoch):
    order = Order(np.arange(count), batch_size, seed=0)
    steps = [order.rows(epoch * order.steps_per_epoch + at) for at in range(order.steps_per_epoch)]
    assert sorted(np.concatenate(steps)) == list(range(count))
    assert all(min(count, batch_size // 2) <= len(rows) <= batch_size for rows in steps)


@given(
    st.integers(2, 40), st.integers(1, 16), st.integers(1, 4), st.integers(1, 3), st.integers(0, 99)
)
def test_a_batch_does_not_depend_on_how_it_is_shared(count, batch_size, ranks, accumulate, step):
    def counted(pieces):
        pieces = [examples(piece, 8) for piece in pieces]
        assert all(len(piece.inputs) >= 2 for piece in pieces)
        inputs, labels, weights = map(torch.cat, zip(*pieces, strict=True))
        real = weights.sum(1) > 0
        return inputs[real], labels[real], weights[real]

    shared = [
        batches(count, batch_size, rank=r, world_size=ranks, accumulate=accumulate)
        for r in range(ranks)
    ]
    pieces = [piece for part in shared for piece in part.at(step).pieces]
    assert_close(counted(pieces), counted(batches(count, batch_size).at(step).pieces))


def test_prefetched_and_resident_batches_equal_plain_ones():
    plain = batches(20, 8)
    for resident in (True, False):
        other = batches(20, 8)
        other.feed.__init__(other.feed._stored, torch.device("cpu"), resident)
        other.feed.prefetched = not resident
        assert_close(
            [b.pieces for b in other.between(1, 7)], [b.pieces for b in plain.between(1, 7)]
        )


def test_balanced_sampling_evens_out_the_classes():
    rare = np.arange(1000) < 100
    order = Order(np.arange(1000), 1000, seed=0, chances=np.where(rare, 9.0, 1.0))
    assert rare[order.rows(0)].mean() == pytest.approx(0.5, abs=0.05)
