"""Every training option, declared once. Each field yields a flag, a YAML key and its help."""

import math
import os
import re
from dataclasses import dataclass, field, fields
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, Literal

from netlib.base.errors import UserError
from netlib.base.files import user_cache

Given = dict[str, Any]  # the options that somebody set, by field name

FORMAT_VERSION = 4  # of the settings, and of the run folder that stores them

FRACTION = (0, 1)
AT_LEAST_ONE = (1, 10**9)
AMOUNT = (0, 10**6)
RATE = (0, 1e20)  # times any other factor, it still fits fp32
MOST_FOLDS = 10_000


def option[Value](
    default: Value,
    help: str,
    within: tuple[float, float] = AMOUNT,
    *,
    group: str = "",
    free: bool = False,
    since: int = 1,
) -> Value:
    """`group` starts a new section of the help. A `free` option may change when a run resumes.

    `since` is the format version that brought the option. Runs stored before it get `default`,
    which must therefore do what netlib did without the option; a recipe can choose better.
    """
    metadata = {"help": help, "within": within, "group": group, "free": free, "since": since}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    # A resumed run compares the data by content, so its path may change.
    data: str = option(
        "",
        "your folder, table, archive, Parquet or .npz file; hf:owner/name; "
        "or coil20, fashion-mnist, dogs-vs-cats, digits",
        group="data",
        free=True,
    )
    data_dir: str = option(
        "", "one folder per named dataset (NETLIB_DATA_DIR, else your cache folder)", free=True
    )
    cache_dir: str = option(
        "", "decoded images and features (NETLIB_CACHE_DIR, else your cache folder)", free=True
    )
    split: Literal["random", "arc"] = option("random", "arc holds out a quarter turn of COIL-20")
    val_fraction: float = option(0.1, "share carved for validation, if none is given", (1e-6, 0.9))
    test_fraction: float = option(0.1, "share carved for the test, if none is given", (1e-6, 0.9))
    fold: str = option("", "K/N: run fold K of an N-fold cross-validation")
    image_size: int = option(224, "side of the square that the model sees", (1, 4096))
    fit: Literal["stretch", "crop", "pad"] = option("stretch", "how an image becomes square")
    interpolation: Literal["bilinear", "bicubic"] = option(
        "bilinear", "how an image is resized", since=2
    )
    decoding: Literal["rough", "close", "exact"] = option(
        "rough", "how far a large JPEG is reduced as it is read; the recipes take close", since=4
    )
    stored_size: int = option(
        0, "keep images as JPEGs of this square's area; 0 keeps plain pixels", (0, 8000), since=3
    )
    balance: Literal["none", "sample", "weight"] = option(
        "none", "even out the classes by sampling or by loss weights"
    )
    path_column: str = option("", "a table's header of the images")
    label_column: str = option("", "a table's header of the labels, or several of 0/1 columns")
    split_column: str = option("", "a table's header of train, val or test")
    group_column: str = option("", "a table's header of groups that must share a split")
    label_separator: str = option(
        "none",
        "between an image's labels: a character, auto, none, or rows for a row each",
        since=2,
    )
    class_depth: int = option(
        1, "classes are folders, of this many levels; 0 finds out", (0, 9), since=2
    )
    near_copies: bool = option(
        False, "keep resized, mirrored and other near-copies in one split", since=2
    )
    exclude: str = option(
        "", "a table of images to leave out, such as an audit's suspects.csv", free=True, since=2
    )
    skip_missing: bool = option(
        False, "go on however many files are missing or unreadable", free=True, since=2
    )

    model: str = option(
        "",
        "lenet, lenet-relu, lenet-bn, lenet-wide, alexnet, vgg16, vgg16-bn, resnet18, resnet50, "
        "cnn4, fastnet, timm/<name> or your own package.module:function; without it, a "
        "pretrained ConvNeXt, fine-tuned as deep as the data needs",
        group="model",
    )
    pretrained: bool = option(False, "start from ImageNet weights")
    weights: str = option(
        "", "an earlier run, a .safetensors file or a Hub repository; implies --pretrained"
    )
    inherit: bool = option(
        False, "go on from the run in --weights; --no-inherit takes only its backbone", since=2
    )
    freeze: bool = option(False, "train only the head")
    train_dense: bool = option(False, "with --freeze, train VGG's or AlexNet's dense layers too")
    frozen_stages: int = option(
        0, "how many of a ConvNeXt's four stages stay as they are", (0, 3), since=2
    )
    train_depthwise: bool = option(
        True, "--no-train-depthwise keeps those kernels, which are slow to train on a CPU", since=2
    )
    probe: bool = option(
        False, "fit a head to the pretrained features first, and never end below it", since=2
    )
    head_start: float = option(
        0.0, "share of the probe's weights that the head starts with", FRACTION, since=2
    )
    normalize: Literal["auto", "half", "imagenet"] = option(
        "auto", "mean and deviation: the weights' or the data's own, 0.5, or ImageNet's"
    )

    recipe: Literal["tuned", "classic"] = option(
        "tuned", "where unset options come from", group="training"
    )
    effort: Literal["quick", "normal", "best"] = option(
        "normal", "how much computation the tuned recipe spends", since=2
    )
    epochs: int = option(10, "passes over the training images", AT_LEAST_ONE)
    batch_size: int = option(64, "images per optimizer step, over all processes", AT_LEAST_ONE)
    train_size: str = option(
        "", "the side in training, if not --image-size; as in 128-192, it grows", since=3
    )
    accumulate: int = option(
        1, "take each batch in this many passes, to save memory", (1, 4096), free=True
    )
    optimizer: Literal["adamw", "adam", "sgd", "muon"] = option("adamw", "the update rule")
    lr: float = option(1e-3, "peak learning rate; auto finds one in a short range test", RATE)
    backbone_lr_scale: float = option(1.0, "the share of the rate for all layers but the head")
    layer_decay: float = option(
        1.0, "each block of the backbone gets this share of the next one's rate", FRACTION, since=2
    )
    momentum: float = option(0.9, "of SGD and Muon; Adam's first beta", (0, 0.9999))
    weight_decay: float = option(0.0, "on weights, never on biases or normalisation layers")
    clip_grad: float = option(0.0, "largest gradient norm; 0 turns clipping off", RATE)
    schedule: Literal["onecycle", "cosine", "step", "constant"] = option(
        "constant", "after the warm-up: fall in a line, in a cosine, tenfold in steps, or stay"
    )
    warmup: float = option(0.0, "share of the run in which the rate rises from zero", (0, 0.99))
    step_epochs: int = option(10, "epochs between the drops of --schedule step", AT_LEAST_ONE)
    label_smoothing: float = option(0.0, "share of each label spread over all classes", FRACTION)
    drop_path: float = option(
        0.0, "stochastic depth: the chance that the last block is skipped", (0, 0.9), since=3
    )
    ema: float = option(0.0, "decay of a moving average of the weights; 0 is off", (0, 0.999999))
    patience: int = option(
        0, "stop after this many epochs without a better score; 0 never does", (0, 10**9)
    )
    keep: Literal["best", "latest"] = option(
        "best", "the epoch that scores best, or the latest that is not clearly worse", since=2
    )
    seed: int = option(0, "fixes split, initial weights, order and augmentation", (0, 2**32 - 1))

    augment: bool = option(
        True, "--no-augment turns off all that the recipe would add", group="augmentation"
    )
    hflip: float = option(0.0, "chance of a left-right flip", FRACTION)
    vflip: float = option(0.0, "chance of an upside-down flip", FRACTION)
    transpose: float = option(0.0, "chance of a flip over the diagonal", FRACTION, since=2)
    crop: float = option(
        0.0, "least share of the area that a random crop keeps; 0 is off", FRACTION, since=3
    )
    rotate: float = option(0.0, "largest turn, in degrees", (0, 180))
    shift: float = option(0.0, "largest shift, as a share of the side", FRACTION)
    scale: float = option(0.0, "largest zoom in or out, as a share", (0, 0.9))
    jitter: float = option(0.0, "largest change of brightness, contrast and saturation", FRACTION)
    hue: float = option(0.0, "largest turn of the hue, as a share of the circle", (0, 0.5))
    trivial_augment: float = option(
        0.0, "chance of one of TrivialAugment's fourteen changes", FRACTION, since=3
    )
    erase: float = option(0.0, "chance of a blacked-out rectangle", FRACTION)
    mixup: float = option(0.0, "alpha of mixup; 0 is off")
    cutmix: float = option(0.0, "alpha of cutmix; 0 is off")
    views: int = option(
        1, "1, 2, 4 or 8 flipped views to predict from, if validation gains", (1, 8), since=2
    )

    precision: Literal["auto", "fp32", "bf16", "fp16"] = option(
        "auto", "auto is the fastest that the hardware does natively", group="hardware"
    )
    compile: bool = option(False, "torch.compile; a long run on a GPU does so unasked", free=True)

    out: str = option(
        "",
        "the run folder; the same command resumes in it (NETLIB_OUT, else a new one under runs/)",
        group="run",
        free=True,
    )
    checkpoint_minutes: float = option(
        5.0, "longest time between checkpoints", (0, math.inf), free=True
    )
    max_minutes: float = option(
        0.0, "save and stop after this long; 0 is no limit", (0, math.inf), free=True
    )
    log_every: int = option(10, "steps between points of the history", AT_LEAST_ONE, free=True)
    report: bool = option(True, "--no-report skips report.html", free=True)

    wandb: Literal["auto", "online", "offline", "disabled"] = option(
        "auto",
        "auto streams when logged in, else records offline",
        group="Weights & Biases",
        free=True,
    )
    wandb_project: str = option("", "(WANDB_PROJECT, else netlib)", free=True)
    wandb_entity: str = option("", "(WANDB_ENTITY)", free=True)
    wandb_name: str = option("", "(WANDB_NAME, else the run folder's name)", free=True)
    wandb_tags: str = option("", "separated by commas (WANDB_TAGS)", free=True)

    dry_run: bool = option(
        False,
        "check all that the real run does before its first step, then try each phase on a sample",
        group="debugging on one device",
        free=True,
    )
    overfit: bool = option(False, "say whether the model can memorise one batch", free=True)
    profile: bool = option(False, "time each part of a step and write a trace", free=True)

    def __post_init__(self) -> None:
        if self.freeze and not self.pretrained:
            raise UserError("--freeze needs --pretrained: frozen random weights learn nothing.")
        if self.weights and not self.pretrained:
            raise UserError("--weights and --no-pretrained contradict each other.")
        for name in ("probe", "frozen_stages"):
            if getattr(self, name) and not self.pretrained:
                raise UserError(f"{flag(name)} needs --pretrained.")
        if self.probe and ":" in self.model and not self.model.startswith("timm/"):
            raise UserError("--probe is for netlib's models, whose head it can replace.")
        if self.views not in (1, 2, 4, 8):
            raise UserError(f"--views takes 1, 2, 4 or 8, not {self.views}.")
        if self.val_fraction + self.test_fraction >= 1:
            raise UserError("--val-fraction and --test-fraction leave nothing to train on.")
        if self.split == "arc" and self.data != "coil20":
            raise UserError("--split arc is for --data coil20 only.")
        if self.dry_run + self.overfit + self.profile > 1:
            raise UserError("Choose one of --dry-run, --overfit and --profile.")
        if self.crop and not self.stored_size:
            raise UserError("--crop needs the whole images, which --stored-size 0 does not keep.")
        if 0 < self.stored_size < self.image_size:
            raise UserError(
                f"--stored-size {self.stored_size} would blur what the model sees. Set it to "
                f"--image-size {self.image_size} or more."
            )
        self.fold_numbers()
        self.training_sizes()

    def training_sizes(self) -> list[int]:
        """By epoch, up to the last change. They grow at half and three quarters of the run."""
        if not self.train_size:
            return []
        match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", self.train_size)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= self.image_size:
            raise UserError(
                f"--train-size takes a side or a rising pair, as in 128-192, up to --image-size "
                f"{self.image_size}, not {self.train_size!r}."
            )
        middle = max(first, (first + last) // 32 * 16)
        half, quarter = self.epochs // 2, 3 * self.epochs // 4
        return [first] * half + [middle] * (quarter - half) + [last]

    @property
    def debugging(self) -> bool:
        return self.dry_run or self.overfit or self.profile

    def fold_numbers(self) -> tuple[int, int] | None:
        if not self.fold:
            return None
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", self.fold)
        fold, folds = map(int, match.groups()) if match else (0, 0)
        if not (1 <= fold <= folds and 2 <= folds <= MOST_FOLDS):
            raise UserError(
                f"--fold takes K/N, from 1/N to N/N with N from 2 to {MOST_FOLDS:,}: {self.fold}"
            )
        return fold, folds


FIELDS = {entry.name: entry for entry in fields(Settings)}
FREE = frozenset(name for name, entry in FIELDS.items() if entry.metadata["free"])
LISTS = ("label_column", "wandb_tags")  # text with commas, which YAML and Python may give as lists


def section(heading: str) -> list[str]:
    """The options under one heading of the help."""
    first, *rest = dropwhile(lambda entry: entry.metadata["group"] != heading, FIELDS.values())
    return [first.name, *(e.name for e in takewhile(lambda e: not e.metadata["group"], rest))]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def data_folder(chosen: str) -> Path:
    return _folder(chosen or os.environ.get("NETLIB_DATA_DIR") or user_cache() / "datasets")


def cache_folder(chosen: str) -> Path:
    return _folder(chosen or os.environ.get("NETLIB_CACHE_DIR") or user_cache() / "cache")


def _folder(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()
