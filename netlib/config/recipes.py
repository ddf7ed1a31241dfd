"""Where unset options come from: one tuned rule, or the tutorials' settings."""

import math
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from netlib.base.errors import UserError
from netlib.config.large import is_large, large_plan, storage_plan
from netlib.config.settings import Given, Settings, cache_folder, data_folder
from netlib.config.transfer import BACKBONE, EFFORTS, first_plan
from netlib.data.augment import Augmentation
from netlib.data.outline import Outline
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.sources.reading import HUB_PREFIX, IN_MEMORY
from netlib.models.own import is_own
from netlib.models.registry import architecture, check_size
from netlib.models.spec import Spec

NO_AUGMENTATION = {entry.name: 0.0 for entry in fields(Augmentation)}
UNDECIDED_READING: Given = {"label_separator": "auto", "class_depth": 0}
RESIZING = ("fit", "interpolation", "decoding")
PHOTO_AUGMENTATION = {"hflip": 0.5, "shift": 0.1, "scale": 0.25, "rotate": 10.0, "jitter": 0.2}


class Device(NamedTuple):
    gpu: bool
    precision: str  # the fastest that it does natively
    processes: int = 1
    compiles: bool = False


class Family(NamedTuple):
    """How a family of models trains from scratch."""

    optimizer: str
    lr: float
    smallest_size: int
    steps: int  # on a few grey images
    epochs: int  # on many


FAMILIES = {
    "lenet": Family("muon", 1e-2, 28, 400, 16),
    "compact": Family("muon", 1e-2, 16, 200, 22),
    "resnet": Family("adamw", 4e-3, 32, 110, 10),
    "plain": Family("adamw", 5e-4, 32, 300, 10),
    "timm": Family("adamw", 1e-3, 32, 400, 10),
    "own": Family("adamw", 3e-3, 1, 400, 10),
}
# Pixels that one GPU trains on, from which compiling and cuDNN's search save more than they take.
COMPILE_FROM, AUTOTUNE_FROM = 4e10, 1e10
LEAST_PER_GPU = 32  # images. With fewer, batch norm must be synchronised, at every layer
FEW_EPOCHS = 3  # too few to overfit many images, so augmentation only slows learning down
FEW_IMAGES, BRIEF_STEPS = 2000, 65  # a ResNet knows so few by heart after so many steps

_COIL = {"image_size": 128, "batch_size": 32, "optimizer": "adam", "patience": 5}
_COIL |= {"rotate": 10.0, "shift": 0.1}
_FASHION = {"image_size": 28, "batch_size": 256, "optimizer": "sgd", "momentum": 0.0, "lr": 0.01}
_FASHION |= {"epochs": 10, "normalize": "half"}
_PETS = {"image_size": 224, "optimizer": "adam", "lr": 1e-3, "normalize": "imagenet"}
_PETS |= {"hflip": 0.5, "vflip": 0.5, "rotate": 30.0, "jitter": 0.2, "hue": 0.1}
CLASSIC: dict[str, Given] = {
    "lenet-wide": _COIL | {"lr": 1e-4, "epochs": 200},
    "alexnet": _COIL | {"lr": 1e-4, "epochs": 100},
    "vgg16-bn": _COIL | {"lr": 1e-3, "epochs": 50, "schedule": "step"},
    "resnet50": _COIL | {"lr": 1e-3, "epochs": 30, "schedule": "step"},
    "lenet": _FASHION,
    "lenet-relu": _FASHION,
    "lenet-bn": _FASHION,
    "cnn4": _PETS | {"batch_size": 50, "epochs": 20},
    "vgg16": _PETS | {"batch_size": 10, "epochs": 10, "train_dense": True},
}


def resolve(
    given: Given, outline: Outline, device: Device, earlier: Spec | None = None
) -> Settings:
    """Every setting, with what the user gave on top of the recipe and of an `earlier` run.

    A new run may still change the recipe's part, once it has seen the images.
    """
    chosen = (_inherited(earlier, given) if earlier else _choose_model(given)) | given
    architecture(chosen["model"])  # refuses an unknown one
    if given.get("recipe") == "classic":
        recipe = _classic(chosen["model"])
    else:
        pretrained = (
            earlier.pretrained or chosen.get("freeze") if earlier else chosen.get("pretrained")
        )
        recipe = _tuned(chosen, outline, device, bool(pretrained), is_automatic(given))
    if not given.get("augment", True):
        recipe = recipe | NO_AUGMENTATION
    precision: Given = {"precision": device.precision}
    if device.gpu and architecture(chosen["model"]).family == "lenet":
        precision["precision"] = "fp32"  # its kernels are so short that casting only adds to them
    listing = CATALOGUE.get(given["data"])
    splitting: Given = listing.split if listing else {"near_copies": True}
    settings = precision | UNDECIDED_READING | splitting | recipe | chosen
    settings.setdefault("decoding", "close")
    settings = storage_plan(settings, outline) | settings

    check_size(settings["model"], settings["image_size"])
    steps = settings["epochs"] * outline.count // settings["batch_size"]
    settings.setdefault("log_every", min(100, max(5, steps // 200)))
    if device.compiles and not (is_own(settings["model"]) or settings.get("freeze")):
        pixels = settings["epochs"] * outline.count * settings["image_size"] ** 2
        settings.setdefault("compile", pixels / device.processes >= COMPILE_FROM)
    return Settings(**settings | _absolute_paths(settings))


def is_automatic(given: Given) -> bool:
    """Whether the model is ours to choose, and to tune as the data asks."""
    return not given.keys() & {"model", "weights"} and given.get("pretrained", True)


def _absolute_paths(settings: Given) -> Given:
    """So that the saved config repeats the run from any folder."""
    paths = {
        "data_dir": data_folder(settings.get("data_dir", "")),
        "cache_dir": cache_folder(settings.get("cache_dir", "")),
    }
    if settings["data"] not in (*CATALOGUE, IN_MEMORY) and not settings["data"].startswith(
        HUB_PREFIX
    ):
        paths["data"] = Path(settings["data"]).expanduser().absolute()
    if settings.get("weights") and (weights := Path(settings["weights"]).expanduser()).exists():
        paths["weights"] = weights.absolute()
    if settings.get("exclude"):
        paths["exclude"] = Path(settings["exclude"]).expanduser().absolute()
    return {name: str(path) for name, path in paths.items()}


def _inherited(earlier: Spec, given: Given) -> Given:
    model = given.get("model", earlier.name)
    if is_own(earlier.name) and not is_own(given.get("model", "")):
        raise UserError(
            f"{given['weights']} holds the weights of your own network, {earlier.name}. Name its "
            "function again: --model package.module:function, or model=function from Python."
        )
    if model != earlier.name and not is_own(earlier.name):
        raise UserError(f"{given['weights']} holds a {earlier.name}. Leave out --model {model}.")
    if is_own(model) and given.get("freeze"):
        raise UserError(f"--freeze is for netlib's models. Freeze layers in {model} itself.")
    kept = {name: getattr(earlier, name) for name in ("image_size", *RESIZING)}
    return kept | {"model": model, "pretrained": True, "inherit": True}


def _choose_model(given: Given) -> Given:
    if is_own(given.get("model", "")) and any(map(given.get, ("pretrained", "weights", "freeze"))):
        raise UserError(
            "--pretrained, --weights and --freeze are for netlib's models. "
            f"Load and freeze the layers of {given['model']} in that function."
        )
    if given.get("inherit") and "weights" in given:
        raise UserError(
            f"--inherit needs a netlib run or model, and {given['weights']} is neither."
        )
    if "model" in given:
        return {"pretrained": "weights" in given}
    if "weights" in given or given.get("recipe") == "classic":
        raise UserError("--recipe classic, and --weights that are not a run's, need a --model.")
    return {"model": BACKBONE, "pretrained": True} if is_automatic(given) else {"model": "fastnet"}


def _classic(model: str) -> Given:
    if model not in CLASSIC:
        raise UserError(f"No tutorial trains {model}. Classic recipes: {', '.join(CLASSIC)}.")
    return CLASSIC[model]


def _tuned(
    chosen: Given, outline: Outline, device: Device, pretrained: bool, automatic: bool
) -> Given:
    family, gpus = architecture(chosen["model"]).family, device.processes if device.gpu else 1
    common = {"schedule": "onecycle", "warmup": 0.2, "label_smoothing": 0.1, "weight_decay": 0.05}
    if chosen.get("optimizer") in ("sgd", "adam"):  # their decay is a penalty on the loss
        common["weight_decay"] = 5e-4 if chosen["optimizer"] == "sgd" else 0.0

    def plan_for(outline: Outline) -> Given:
        if pretrained:
            return first_plan(chosen, outline, device.gpu, automatic)
        return _from_scratch(chosen, outline, device)

    # A LeNet is too small for such data, and the user's network may take only its usual size.
    if is_large(outline) and not pretrained and family not in ("lenet", "own"):
        rule = large_plan(chosen, family, *FAMILIES[family][:2], gpus)
    else:
        rule = plan_for(outline)
        if gpus > 1 and not chosen.get("freeze") and "batch_size" not in chosen:
            least = min(LEAST_PER_GPU * gpus, outline.count // 4)
            rule = _spread(rule, plan_for(replace(outline, least_batch=least)))
        if chosen.get("optimizer") == "sgd":
            rule["lr"] = min(0.05, 20 * rule["lr"])
    if not automatic or chosen.get("freeze"):
        length = EFFORTS[chosen.get("effort", "normal")].length
        rule["epochs"] = math.ceil(length * rule["epochs"])
    return common | rule


def _spread(alone: Given, shared: Given) -> Given:
    """A larger batch has less noise, and takes a higher rate after a longer warm-up.

    On few images it gets as many steps as before, so the rate need not make up for lost ones.
    """
    growth = shared["batch_size"] / alone["batch_size"]
    if growth == 1:
        return shared
    return shared | {"lr": float(f"{shared['lr'] * min(2, math.sqrt(growth)):.2g}"), "warmup": 0.3}


def _from_scratch(chosen: Given, outline: Outline, device: Device) -> Given:
    model = architecture(chosen["model"])
    family = FAMILIES[model.family]
    largest = 32 if model.family == "lenet" else 128 if device.gpu else 64
    size = min(largest, max(32, outline.side // 128 * 32)) if outline.side > 32 else outline.side
    batch = outline.batch(64, 256)
    rule = {
        "image_size": max(size, model.min_size, family.smallest_size),
        "batch_size": batch,
        "optimizer": family.optimizer,
        "lr": family.lr,
    }
    # Photos vary endlessly and repay long, augmented training. Small grey images are mostly
    # staged or scanned, and a few passes learn them. A flip stays only if the data allows it.
    if outline.side > 128 or not outline.grey:
        return rule | PHOTO_AUGMENTATION | {"epochs": outline.epochs(batch, 1500, 20)}
    rule["hflip"] = 0.5
    if outline.count >= 10_000:
        rule |= {"epochs": family.epochs, "weight_decay": 0.2}
        if chosen["model"] == "lenet":  # a sigmoid's shallow slope needs large weights
            rule |= {"lr": 3e-2, "weight_decay": 0.02}
        if chosen.get("epochs", family.epochs) <= FEW_EPOCHS:
            return rule | NO_AUGMENTATION
        # A LeNet has too few weights to profit from harder examples.
        return rule if model.family == "lenet" else rule | {"shift": 0.04, "erase": 0.3}
    rule["epochs"] = outline.epochs(batch, family.steps, 5)
    if model.family != "resnet":
        return rule | {"shift": 0.04, "scale": 0.1}
    if outline.count >= FEW_IMAGES:
        return rule  # in a run as short as a ResNet's, warping only slows learning down
    rule["epochs"] = outline.epochs(batch, BRIEF_STEPS, 3)
    rule |= {"lr": family.lr / 2, "keep": "latest"}
    if chosen.get("optimizer", family.optimizer) == family.optimizer:
        rule["momentum"] = 0.8  # 0.9 would look back over a fifth of the run
    return rule


def augmentation_of(settings: Settings) -> Augmentation:
    return Augmentation(**{name: getattr(settings, name) for name in NO_AUGMENTATION})
