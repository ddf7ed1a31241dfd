"""Altered copies of real images, as they turn up in people's folders."""

import io
import random
from collections.abc import Callable

from PIL import Image, ImageEnhance

Alteration = Callable[[Image.Image, random.Random], Image.Image]
FEWEST_PIXELS = 28  # on a side, after resizing


def resized(image: Image.Image, chance: random.Random) -> Image.Image:
    factor = max(chance.uniform(0.5, 0.9), FEWEST_PIXELS / min(image.size))
    return image.resize((round(image.width * factor), round(image.height * factor)))


def recompressed(image: Image.Image, chance: random.Random) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=chance.randint(40, 80))
    return Image.open(file)


def mirrored(image: Image.Image, _: random.Random) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def turned(image: Image.Image, chance: random.Random) -> Image.Image:
    return image.rotate(chance.choice((90, 180, 270)), expand=True)


def relit(image: Image.Image, chance: random.Random) -> Image.Image:
    for kind in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = kind(image).enhance(chance.uniform(0.75, 1.25))
    return image


def cropped(image: Image.Image, chance: random.Random) -> Image.Image:
    """By up to a tenth of each side, anywhere."""
    width, height = (round(side * chance.uniform(0.9, 0.98)) for side in image.size)
    left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


SINGLE: tuple[Alteration, ...] = (resized, recompressed, mirrored, turned, relit, cropped)


def three_at_once(image: Image.Image, chance: random.Random) -> Image.Image:
    for alter in chance.sample(SINGLE, 3):
        image = alter(image, chance)
    return image


ALTERATIONS = (*SINGLE, three_at_once)
