"""TrivialAugment on a whole batch, beside torchvision's changes to one image."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as theirs

from netlib.data.augment import Augmentation, transform
from netlib.data.trivial import retone
from tests.support import scene

IMAGE = theirs.pil_to_tensor(scene(0, (48, 48))) // 2 + 30


@pytest.mark.parametrize(
    ("tone", "change", "levels"),
    [
        ([1, 1, 256, 0, 0], lambda image: image, 0),
        ([1.8, 1, 256, 0, 0], lambda image: theirs.adjust_sharpness(image, 1.8), 1),
        ([1, 16, 256, 0, 0], lambda image: theirs.posterize(image, 4), 0),
        ([1, 1, 90, 0, 0], lambda image: theirs.solarize(image, 90), 0),
        ([1, 1, 256, 1, 0], theirs.autocontrast, 1),
        ([1, 1, 256, 0, 1], theirs.equalize, 2),
    ],
)
def test_each_change_of_tone(tone, change, levels):
    ours = retone(torch.stack([IMAGE, IMAGE * 0]) / 255, torch.tensor([tone] * 2).float()) * 255
    assert (ours[0].round() - change(IMAGE))[:, 1:-1, 1:-1].abs().max() <= levels
    assert not ours[1].any()


@pytest.mark.parametrize("chance", [0.5, 1])
def test_an_image_gets_one_change_at_most(chance):
    drawn = Augmentation(trivial_augment=chance).draw(np.random.default_rng(0), 700, 48)
    changes = (drawn["tone"] != [1, 1, 256, 0, 0]).sum(1) + (drawn["jitter"] != 1).sum(1)
    changes += (drawn["warp"] != np.eye(2, 3)).any((1, 2))
    assert changes.max() == 1 and changes.mean() == pytest.approx(chance * 13 / 14, abs=0.05)
    images = (IMAGE / 255).expand(700, -1, -1, -1)
    changed = transform(images, {name: torch.tensor(v).float() for name, v in drawn.items()})
    moved = (changed - images).abs().amax((1, 2, 3)) > 1e-4
    assert not moved[changes == 0].any() and moved[changes == 1].float().mean() > 0.9
