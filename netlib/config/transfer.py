"""The tuned recipe for pretrained weights: a first plan, and what the probe then changes in it."""

import math
from typing import NamedTuple

from netlib.config.settings import Given, Settings
from netlib.data.outline import Outline
from netlib.models.pretrained import timm_config
from netlib.models.rates import Build
from netlib.models.registry import architecture

BACKBONE = "timm/convnext_tiny.fb_in22k"


class Effort(NamedTuple):
    """In units of computation, so that a run is the same on a fast machine and on a slow one."""

    pixels: float  # in one epoch on a CPU. Few images get a large size, and many a small one
    photo_size: int  # the least for large images
    tile_size: int  # the most for small ones, which the network's stride would leave too few cells
    steps: int
    work: float  # the most on a CPU: pixels, times the share of the network that learns from them
    epochs: tuple[int, int]  # the fewest and the most
    views: int
    length: float  # of a named model's run, beside its usual one


EFFORTS = {
    "quick": Effort(4.5e6, 96, 64, 128, 6.5e6, (1, 6), 1, 0.5),
    "normal": Effort(17e6, 128, 96, 192, 23e6, (2, 12), 2, 1),
    "best": Effort(30e6, 160, 128, 384, 100e6, (4, 30), 8, 3),
}
USUAL_SIZE, SMALL_SIDE, LARGE_SIZE, STRIDE = 224, 64, 384, 32
GPU_LENGTH = 3
CPU_BATCH_PIXELS = 32 * 160**2  # which keeps a step's activations near 2 GB
MOST_PROBED_CLASSES = 1000
SHARE_TRAINED = (1, 0.82, 0.64, 0.16)  # of the backbone's arithmetic, by its frozen stages
MANY_IMAGES = 10_000  # enough to gain from a deeper tuning, whatever they show

HEAD_RATE, STARTED_HEAD_RATE, HEAD_START = 4e-3, 1e-3, 0.5
# Adam moves a weight by about its rate, so the rate is a share of the weights' size. That varies
# fifteenfold between families. Attention also breaks sooner than a convolution does.
CONVOLUTION_SHARE, ATTENTION_SHARE = 5e-3, 2e-3
CONVOLUTION_DECAY, ATTENTION_DECAY = 0.98, 0.9
CLEAR = 2  # standard errors
NEAR_ERROR, FAR_ERROR = 0.05, 0.25
GENTLE: Given = {"hflip": 0.5, "shift": 0.05, "scale": 0.1}


class Evidence(NamedTuple):
    """Held-out accuracies of linear heads on the frozen network."""

    last: float
    middle: float | None  # on the middle stages, where the backbone has any
    advantage: float  # of the middle over the last, in standard errors


class Depth(NamedTuple):
    frozen_stages: int
    thoroughly: int  # the same, where there is computation or data to spare
    verdict: str


FAR = Depth(1, 0, "the images are unlike those of pretraining")
UNSURE = Depth(2, 0, "the pretrained features fit in part")
NEAR = Depth(3, 2, "the pretrained features fit well")
TRAINED = ("every layer", "all but the first stage", "the upper half", "the last stage")


def first_plan(chosen: Given, outline: Outline, gpu: bool, automatic: bool) -> Given:
    """`automatic` leaves the model, and with it the size and the depth, to us."""
    effort, name = _effort(chosen.get("effort", "normal"), outline), chosen["model"]
    config = timm_config(name, chosen.get("weights", ""))
    plan: Given = (
        {"interpolation": "bicubic"} if config and config.interpolation == "bicubic" else {}
    )
    if automatic:
        plan["image_size"] = _automatic_size(outline, effort, gpu)
    elif config:
        own = min(config.input_size[1:])
        wasteful = own > LARGE_SIZE and not gpu and outline.side <= USUAL_SIZE
        plan["image_size"] = USUAL_SIZE if wasteful else own
    else:
        plan["image_size"] = USUAL_SIZE if outline.side > SMALL_SIDE else 128

    if chosen.get("freeze"):
        batch = outline.batch(32, 256)
        lr = 1e-4 if chosen.get("train_dense") and architecture(name).dense else 2e-3
        return plan | {"batch_size": batch, "lr": lr, "epochs": outline.epochs(batch, 300, 10)}

    batch = outline.batch(8, 128, steps=64) if automatic else outline.batch(16, 128)
    if not gpu:
        fitting = CPU_BATCH_PIXELS // (plan | chosen)["image_size"] ** 2
        most = 16 if automatic and outline.count < MANY_IMAGES else 32  # two epochs need the steps
        batch = min(batch, most, 2 ** max(2, fitting.bit_length() - 1))
    if automatic:
        length, (fewest, most) = GPU_LENGTH if gpu else 1, effort.epochs
        steps = length * effort.steps
        epochs = outline.epochs(
            chosen.get("batch_size", batch), steps, length * fewest, length * most
        )
    else:
        epochs = outline.epochs(batch, 150, 3)
    plan |= {"batch_size": batch, "epochs": epochs, "lr": HEAD_RATE, "keep": "latest"}
    return plan | GENTLE | {"probe": not chosen.get("inherit")}


def _effort(name: str, outline: Outline) -> Effort:
    """Where an image has several classes, each is only a part of it, and takes longer to find."""
    effort = EFFORTS[name]
    if not outline.multi_label or outline.count >= MANY_IMAGES or name == "quick":
        return effort
    fewest, most = effort.epochs
    return effort._replace(photo_size=effort.photo_size + 2 * STRIDE, epochs=(2 * fewest, most))


def _automatic_size(outline: Outline, effort: Effort, gpu: bool) -> int:
    def in_strides(size: float) -> int:
        return STRIDE * round(size / STRIDE)

    # Enlarging by more than a half shows nothing new.
    useful = min(USUAL_SIZE, max(128 if gpu else effort.tile_size, in_strides(1.5 * outline.side)))
    least = SMALL_SIDE if outline.side <= SMALL_SIDE else effort.photo_size
    affordable = in_strides(math.sqrt(effort.pixels / max(1, outline.count)))
    return useful if gpu else min(useful, max(least, affordable))


def depth_for(evidence: Evidence) -> Depth:
    """A difference that the held-out images cannot show decides nothing: that gives the middle way.

    A flattering validation set raises both probes alike, so it cannot make the tuning shallower.
    """
    error = 1 - evidence.last
    if evidence.middle is None:
        return NEAR if error <= NEAR_ERROR else FAR
    if evidence.advantage <= -CLEAR:
        return NEAR if error <= NEAR_ERROR else UNSURE
    # The upper layers then throw away what tells these classes apart.
    discards = evidence.advantage >= CLEAR and evidence.middle - evidence.last >= error / 3
    return FAR if discards or error > FAR_ERROR else UNSURE


def final_plan(
    settings: Settings, build: Build, depth: Depth, outline: Outline, gpu: bool, automatic: bool
) -> Given:
    """The changes to the first plan. `outline` is of the training images."""
    plan: Given = {}
    count = outline.count
    share = ATTENTION_SHARE if build.attention else CONVOLUTION_SHARE
    rate = share * build.weight_size * math.sqrt(min(1, settings.batch_size / 32))
    if automatic:
        thorough = gpu or settings.effort == "best" or count >= MANY_IMAGES
        stages, epochs = depth.thoroughly if thorough else depth.frozen_stages, settings.epochs
        if settings.effort == "quick" and depth is UNSURE and not thorough:
            stages = NEAR.frozen_stages
        if not thorough:  # a few epochs gain from flips alone
            plan |= {"shift": 0.0, "scale": 0.0}
        if settings.effort == "quick" or stages == NEAR.frozen_stages:
            plan |= dict.fromkeys(GENTLE, 0.0)  # so that the frozen stages are computed once
        if not gpu:
            effort, pixels = _effort(settings.effort, outline), count * settings.image_size**2
            affordable = round(effort.work / (pixels * SHARE_TRAINED[stages]))
            epochs = min(epochs, max(effort.epochs[0], affordable))
        if depth is NEAR:  # little is left to gain, and much to lose
            epochs = math.ceil(epochs / 2)
        plan |= {"frozen_stages": stages, "epochs": epochs}
    if depth is NEAR:
        rate /= 3
    # Where the features are to change much, a head that is fitted to them holds the layers back.
    shallow = depth is NEAR or plan.get("frozen_stages") == NEAR.frozen_stages
    started = settings.inherit or (settings.probe and shallow)
    head_rate = STARTED_HEAD_RATE if started else HEAD_RATE
    return plan | {
        "head_start": HEAD_START * (started and settings.probe),
        "lr": settings.lr * head_rate / HEAD_RATE,
        "backbone_lr_scale": float(f"{min(1, rate / head_rate):.2g}"),
        "layer_decay": ATTENTION_DECAY if build.attention else CONVOLUTION_DECAY,
        # On a CPU their gradient is nearly half of a ConvNeXt's step, for 1% of its weights.
        "train_depthwise": gpu or not build.staged,
    }
