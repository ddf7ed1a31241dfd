"""Flips that are decided from the images."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from netlib.data.symmetry import Flips, safe_flips, view
from netlib.inference.trained import open_model
from tests.support import config_of, dataset_at, fit


def drawn(root, count, **classes):
    """Each class is a shape, and the views of it that occur."""
    random = np.random.default_rng(0)
    for label, (shape, views) in classes.items():
        (root / label).mkdir(parents=True)
        for number in range(count):
            picture = Image.new("RGB", (48, 48), tuple(random.integers(140, 256, 3)))
            ink, (x, y) = tuple(random.integers(0, 100, 3)), random.integers((3, 12), (17, 36))
            shape(ImageDraw.Draw(picture), int(x), int(y), ink)
            pixels = view(torch.tensor(np.array(picture)).movedim(2, 0), random.choice(views))
            Image.fromarray(pixels.movedim(0, 2).numpy()).save(root / label / f"{number}.png")
    return root


def arrow(pen, x, y, ink):
    pen.line([x, y, x + 18, y], ink, 5)
    pen.polygon([x + 16, y - 10, x + 28, y, x + 16, y + 10], ink)


def disc(pen, x, y, ink):
    pen.ellipse([x + 3, y - 11, x + 25, y + 11], ink)


RIGHT, LEFT, SIDEWAYS, UP, DOWN, ANY = [0], [1], [0, 1], [5], [4], range(8)


def test_the_eight_views_differ():
    square = torch.arange(4).view(1, 1, 2, 2)
    assert len({str(view(square, number).tolist()) for number in range(8)}) == 8
    assert view(square, 1).flatten().tolist() == [1, 0, 3, 2]
    assert view(square, 2).flatten().tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize(
    ("classes", "count", "safe"),
    [
        ({"a": (arrow, LEFT), "b": (arrow, RIGHT)}, 100, 0),
        ({"a": (arrow, LEFT), "b": (arrow, RIGHT)}, 10, 0),
        ({"a": (arrow, LEFT), "b": (arrow, RIGHT), **dict.fromkeys("cdefgh", (disc, ANY))}, 30, 0),
        ({"a": (arrow, UP), "b": (arrow, DOWN)}, 170, 1),
        ({"a": (arrow, SIDEWAYS), "b": (arrow, UP + DOWN)}, 170, 2),
        ({"a": (arrow, ANY), "b": (disc, ANY)}, 170, 3),
    ],
    ids=["left or right", "few", "among others", "up or down", "lying or standing", "any way"],
)
def test_only_flips_that_keep_every_class_are_safe(classes, count, safe, tmp_path):
    dataset = dataset_at(drawn(tmp_path / "shapes", count, **classes), size=48)
    assert safe_flips(dataset, seed=0) == Flips(*[True] * safe)


def test_a_recipe_flips_as_the_images_allow_and_the_user_has_the_last_word(tmp_path):
    def chances(name, data, *options):
        options = ["--model", "lenet-relu", "--epochs", 1, "--no-report", *options]
        fit(tmp_path / name, "--data", data, *options)
        return [config_of(tmp_path / name)[flip] for flip in ("hflip", "vflip", "transpose")]

    arrows = drawn(tmp_path / "arrows", 40, left=(arrow, LEFT), right=(arrow, RIGHT))
    tiles = drawn(tmp_path / "tiles", 170, arrow=(arrow, ANY), disc=(disc, ANY))
    assert chances("none", arrows) == [0, 0, 0]
    assert open_model("none").spec.views == 1
    assert chances("forced", arrows, "--hflip", 0.3) == [0.3, 0, 0]
    assert chances("all", tiles) == [0.5, 0.5, 0.5]
    assert chances("upright", tiles, "--vflip", 0) == [0.5, 0, 0]
    assert chances("plain", tiles, "--no-augment") == [0, 0, 0]
