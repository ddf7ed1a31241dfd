import pytest

from netlib.config.options import from_arguments
from netlib.config.recipes import CLASSIC, Device, augmentation_of, resolve
from netlib.config.transfer import BACKBONE
from netlib.data.outline import Outline

CPU = Device(gpu=False, precision="fp32")
PHOTOS = Outline(count=2000, side=375, channels=3)


def options(text):
    return from_arguments(f"--data digits {text}".split()).given


# optimizer, rate, schedule, epochs, batch, image size, patience
PUBLISHED = {
    "lenet-wide": ("adam", 1e-4, "constant", 200, 32, 128, 5),
    "alexnet": ("adam", 1e-4, "constant", 100, 32, 128, 5),
    "vgg16-bn": ("adam", 1e-3, "step", 50, 32, 128, 5),
    "resnet50": ("adam", 1e-3, "step", 30, 32, 128, 5),
    "lenet": ("sgd", 0.01, "constant", 10, 256, 28, 0),
    "lenet-relu": ("sgd", 0.01, "constant", 10, 256, 28, 0),
    "lenet-bn": ("sgd", 0.01, "constant", 10, 256, 28, 0),
    "cnn4": ("adam", 1e-3, "constant", 20, 50, 224, 0),
    "vgg16": ("adam", 1e-3, "constant", 10, 10, 224, 0),
}


@pytest.mark.parametrize("model", CLASSIC)
def test_every_classic_recipe_has_the_published_settings(model):
    s = resolve({"data": "dogs-vs-cats", "model": model, "recipe": "classic"}, PHOTOS, CPU)
    assert (
        s.optimizer,
        s.lr,
        s.schedule,
        s.epochs,
        s.batch_size,
        s.image_size,
        s.patience,
    ) == PUBLISHED[model]
    assert (s.weight_decay, s.label_smoothing, s.warmup, s.ema, s.step_epochs, s.test_fraction) == (
        0,
        0,
        0,
        0,
        10,
        0.2,
    )
    used = {name: amount for name, amount in vars(augmentation_of(s)).items() if amount}
    if s.image_size == 128:
        assert used.keys() == {"rotate", "shift"}
    elif s.image_size == 28:
        assert (used, s.normalize, s.momentum) == ({}, "half", 0)
    else:
        assert used == {"hflip": 0.5, "vflip": 0.5, "rotate": 30, "jitter": 0.2, "hue": 0.1}
        assert (s.normalize, s.train_dense) == ("imagenet", model == "vgg16")


def test_without_a_model_a_pretrained_one_is_picked_and_no_augment_spares_explicit_options():
    picked = resolve({"data": "photos"}, PHOTOS, CPU)
    assert (picked.model, picked.pretrained, picked.freeze) == (BACKBONE, True, False)
    plain = resolve(options("--model fastnet --no-augment --rotate 5"), PHOTOS, CPU)
    assert {name for name, amount in vars(augmentation_of(plain)).items() if amount} == {"rotate"}


def test_a_few_epochs_on_many_grey_images_go_without_augmentation():
    garments = Outline(count=60_000, side=28, channels=1)
    short, usual = (
        augmentation_of(resolve(options(f"--model fastnet {length}"), garments, CPU))
        for length in ("--epochs 2", "")
    )
    assert (short.active, usual.active) == (False, True)


@pytest.mark.parametrize(("model", "lr"), [("vgg16", 1e-4), ("resnet50", 2e-3)])
def test_train_dense_lowers_the_rate_only_where_there_are_dense_layers(model, lr):
    given = options(f"--model {model} --pretrained --freeze --train-dense")
    assert resolve(given, PHOTOS, CPU).lr == lr
