import pytest

from netlib.base.errors import UserError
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


def test_a_resnet_s_run_is_brief_only_on_few_grey_images():
    few, more = (
        resolve(options("--model resnet50"), Outline(count, 128, 1), CPU) for count in (1440, 5000)
    )
    assert (few.epochs, few.momentum, few.hflip) == (3, 0.8, 0.5)
    assert (more.epochs, more.momentum, more.hflip) == (5, 0.9, 0.5)
    by_sgd = resolve(options("--model resnet50 --optimizer sgd"), Outline(1440, 128, 1), CPU)
    assert by_sgd.momentum == 0.9


@pytest.mark.parametrize(("model", "lr"), [("vgg16", 1e-4), ("resnet50", 2e-3)])
def test_train_dense_lowers_the_rate_only_where_there_are_dense_layers(model, lr):
    given = options(f"--model {model} --pretrained --freeze --train-dense")
    assert resolve(given, PHOTOS, CPU).lr == lr


IMAGENET = Outline(count=1_281_167, side=375, channels=3)


def on_gpus(count):
    return Device(gpu=True, precision="bf16", processes=count)


@pytest.mark.parametrize("model", ["--model resnet50", "--model resnet50 --pretrained", ""])
def test_eight_gpus_get_a_larger_batch_a_higher_rate_and_a_longer_warm_up(model):
    one, eight = (resolve(options(model), PHOTOS, on_gpus(count)) for count in (1, 8))
    assert eight.batch_size == 8 * 32 > one.batch_size
    assert one.lr < eight.lr <= 2 * one.lr and eight.warmup > one.warmup
    assert eight.epochs > one.epochs
    chosen = resolve(options(f"{model} --batch-size 64"), PHOTOS, on_gpus(8))
    assert (chosen.batch_size, chosen.lr, chosen.warmup) == (64, one.lr, one.warmup)


def test_imagenet_from_scratch_gets_its_usual_recipe():
    s = resolve(options("--model resnet50"), IMAGENET, on_gpus(8))
    assert (s.image_size, s.fit, s.crop, s.stored_size) == (224, "crop", 0.08, 320)
    assert (s.optimizer, s.batch_size, s.lr, s.trivial_augment) == ("sgd", 1024, 0.5, 0)
    assert s.training_sizes() == [128] * 20 + [160] * 10 + [192]
    long = resolve(options("--model resnet50 --effort best"), IMAGENET, CPU)
    assert (long.image_size, long.batch_size, long.lr, long.epochs) == (224, 256, 0.125, 120)
    assert long.trivial_augment and long.drop_path and long.mixup
    for fixed in ("vgg16", "timm/vit_small_patch16_224"):
        assert not resolve(options(f"--model {fixed}"), IMAGENET, on_gpus(8)).train_size


def test_only_too_many_pixels_or_a_crop_make_the_store_compressed():
    assert resolve(options(""), IMAGENET, on_gpus(1)).stored_size == 320
    assert resolve(options(""), PHOTOS, on_gpus(1)).stored_size == 0
    assert resolve(options("--crop 0.5"), PHOTOS, on_gpus(1)).stored_size == 320


def test_several_labels_to_an_image_get_a_closer_and_longer_look():
    one, several = (
        resolve(options(""), Outline(2000, 375, 3, many), CPU) for many in (False, True)
    )
    assert (several.image_size, several.epochs) == (1.5 * one.image_size, 2 * one.epochs)


def test_a_store_smaller_than_the_model_s_images_is_refused():
    with pytest.raises(UserError, match="--stored-size 46 would blur"):
        resolve(options("--image-size 64 --stored-size 46"), PHOTOS, CPU)
