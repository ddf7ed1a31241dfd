"""The recipe for very many photos from scratch, after FFCV's and torchvision's for ImageNet."""

import math

from netlib.config.settings import Given
from netlib.config.transfer import EFFORTS, USUAL_SIZE
from netlib.data.decode import VIEWED
from netlib.data.outline import Outline
from netlib.models.pretrained import timm_config

FEWEST_IMAGES, PHOTO_SIDE = 100_000, 128
EPOCHS, LONG_RUN = 40, 100  # strong augmentation repays only a long one
BATCH_PER_GPU, SMALLEST_BATCH, LARGEST_BATCH = 128, 256, 4096
SGD_RATE, AT_BATCH = 0.5, 1024
STRONG: Given = {"trivial_augment": 1.0, "mixup": 0.2, "cutmix": 1.0, "erase": 0.1}
MOST_PLAIN_BYTES = 2**35  # past what a machine's memory can be expected to hold
STORED_SHARE = 10 / 7  # of the model's side, so that most crops are not enlarged


def is_large(outline: Outline) -> bool:
    return outline.count >= FEWEST_IMAGES and _are_photos(outline)


def large_plan(chosen: Given, family: str, optimizer: str, lr: float, gpus: int) -> Given:
    """`optimizer` and `lr` are the family's on small data."""
    config = timm_config(chosen["model"], "")
    size = chosen.get("image_size", min(config.input_size[1:]) if config else USUAL_SIZE)
    batch = chosen.get("batch_size", min(LARGEST_BATCH, max(SMALLEST_BATCH, BATCH_PER_GPU * gpus)))
    plan = {"image_size": size, "batch_size": batch, "epochs": EPOCHS, "hflip": 0.5, "crop": 0.08}
    plan["warmup"] = min(0.2, 0.05 * math.sqrt(max(1, batch / AT_BATCH)))
    optimizer = chosen.get("optimizer", "sgd" if family == "resnet" else optimizer)
    if optimizer == "sgd":  # without batch norm, a network stands a tenth of the rate
        rate = SGD_RATE * batch / AT_BATCH / (10 if family == "plain" else 1)
        plan |= {"optimizer": optimizer, "lr": rate, "weight_decay": 1e-4}
    else:
        plan |= {"optimizer": optimizer, "lr": lr * math.sqrt(batch / AT_BATCH), "clip_grad": 1.0}
    if chosen.get("epochs", EPOCHS * EFFORTS[chosen.get("effort", "normal")].length) >= LONG_RUN:
        plan |= STRONG | ({"drop_path": 0.05} if family == "resnet" else {})
    # Crops make things look larger than the test will, so training stays below the test's size.
    cropping = chosen.get("crop", chosen.get("augment", True))
    pooled = not config.fixed_input_size if config else chosen["model"].startswith(("res", "fast"))
    if cropping and pooled and size >= USUAL_SIZE:
        plan["train_size"] = f"{size * 4 // 7 // 32 * 32}-{size * 6 // 7 // 32 * 32}"
    return plan


def storage_plan(settings: Given, outline: Outline) -> Given:
    """By the data alone, never by the free disk: a run must see the same pixels everywhere."""
    size = settings["image_size"]
    plan: Given = {"stored_size": round(STORED_SHARE * size)}
    if settings.get("crop"):
        return plan | {"fit": "crop"}  # crops keep the aspect, so the test should too
    too_many = outline.count * size**2 * outline.channels > MOST_PLAIN_BYTES
    return plan if too_many and _are_photos(outline) else {}


def _are_photos(outline: Outline) -> bool:
    return outline.side > PHOTO_SIDE and outline.channels in VIEWED
