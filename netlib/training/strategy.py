"""A new run's choices that wait for the images: each is measured, made once, and recorded."""

from dataclasses import dataclass, replace
from typing import Any

from netlib.base.errors import counted
from netlib.config.options import Options
from netlib.config.recipes import is_automatic
from netlib.config.settings import Given, Settings
from netlib.config.transfer import (
    EFFORTS,
    FAR,
    MOST_PROBED_CLASSES,
    TRAINED,
    Evidence,
    depth_for,
    final_plan,
)
from netlib.data.outline import outline_of
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.symmetry import Flips, safe_flips
from netlib.models.classifier import Classifier
from netlib.models.rates import build_of
from netlib.runtime.job import Job
from netlib.training.probe import MIDDLE, Probe
from netlib.training.range_test import range_test
from netlib.training.setup import Setup

DOMINANT_SHARE = 0.1  # of the training images, in one class
FLIPS = ("hflip", "vflip", "transpose")
FLIP_FINDINGS = (
    "no flip is shown to keep the class",
    "a mirror image keeps its class",
    "both flips keep the class",
    "all eight flips and turns keep the class",
)


@dataclass
class Strategy:
    """`settle` changes `setup`, and says why in `choices`."""

    setup: Setup
    model: Classifier
    options: Options
    job: Job

    def __post_init__(self) -> None:
        self.choices: dict[str, Any] = {}
        self._automatic = is_automatic(self.options.given)
        self._gpu = self.job.device.type == "cuda"
        self._found: list[str] = []
        settings = self.setup.settings
        undecided = self._automatic and not self._gpu and settings.effort != "best"
        keep = [settings.frozen_stages] if settings.frozen_stages else MIDDLE if undecided else ()
        self.probe = Probe(self.setup, self.model, self.job, keep)

    def settle(self) -> None:
        settings, spec = self.setup.settings, self.model.spec
        tuning = settings.recipe == "tuned" and spec.pretrained and not settings.freeze
        if settings.recipe == "tuned":
            # Where no class can dominate, weights only add noise to a short tuning.
            sizes = self.setup.task.sizes
            dominated = sizes.max() >= DOMINANT_SHARE * sizes.sum()
            if self.setup.task.skewed and (dominated or not tuning):
                self._change({"balance": "weight"})
            if len(spec.classes) > MOST_PROBED_CLASSES:
                self._change({"probe": False})
            flipping = settings.hflip and settings.augment and not settings.freeze
            if tuning:
                self._tune_backbone()
            if flipping:
                self._choose_flips()
        chosen = []
        if self.options.find_lr:
            test = range_test(self.setup, self.probe, self.job)
            self._change({"lr": test.chosen})
            self.choices["range_test"] = test._asdict()
            chosen.append(f"a rate of {test.chosen:g} by a range test")
        if tuning:  # only now, since the range test moves the backbone's rate too
            chosen.insert(0, _tuning(self.setup.settings))
        texts = {"found": "; ".join(self._found), "chosen": "; ".join(chosen)}
        self.choices |= {key: text for key, text in texts.items() if text}

    def _change(self, plan: Given) -> None:
        ours = {name: value for name, value in plan.items() if name not in self.options.given}
        self.setup = self.setup.with_settings(**self.job.from_main(ours))

    def _tune_backbone(self) -> None:
        settings, count = self.setup.settings, len(self.setup.dataset.rows["train"])
        depth = FAR
        if settings.probe:
            evidence = self.probe.head.evidence
            depth = depth_for(evidence)
            self._found.append(f"{_scores(evidence)}, so {depth.verdict}")
            self.choices["probe"] = evidence._asdict()
        build = build_of(self.model.backbone, len(self.model.stages()) > 1)
        outline = replace(outline_of(self.setup.dataset.index), count=count)
        self._change(final_plan(settings, build, depth, outline, self._gpu, self._automatic))

    def _choose_flips(self) -> None:
        settings, given = self.setup.settings, self.options.given
        most_views = EFFORTS[settings.effort].views
        if "hflip" in given or not (settings.hflip or most_views > 1):
            return
        if listing := CATALOGUE.get(settings.data):
            flips = Flips(listing.mirrored)
        else:
            with self.job.together(slow=True):
                flips = (
                    safe_flips(self.setup.dataset, settings.seed) if self.job.is_main else Flips()
                )
            flips = self.job.from_main(flips)
            self._found.append(FLIP_FINDINGS[sum(flips)])
        if given.keys() & FLIPS:
            flips = Flips(flips.horizontal)
        chances = {name: settings.hflip * safe for name, safe in zip(FLIPS, flips, strict=True)}
        self._change(chances | {"views": min(most_views, 2 ** sum(flips))})


def _tuning(settings: Settings) -> str:
    part = TRAINED[settings.frozen_stages]
    rate, epochs = settings.lr * settings.backbone_lr_scale, counted(settings.epochs, "epoch")
    started = "the probe's" if settings.head_start else "a blank"
    head = "its own" if settings.inherit and not settings.probe else started
    return f"tune {part} at {rate:.2g} for {epochs} at {settings.image_size} px, from {head} head"


def _scores(evidence: Evidence) -> str:
    scores = f"a probe scores {evidence.last:.1%}"
    if evidence.middle is None:
        return scores
    return f"{scores} on the last layer and {evidence.middle:.1%} on the middle ones"
