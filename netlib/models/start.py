"""What a run's model starts from, and the preprocessing that comes with it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from netlib.base.errors import UserError
from netlib.base.observer import Observer
from netlib.data.decode import Shape
from netlib.data.store import ImageStore
from netlib.models.classifier import Classifier
from netlib.models.own import NetworkFunction, own_body, structure_of
from netlib.models.pretrained import normalisation_of
from netlib.models.registry import build
from netlib.models.spec import Normalisation, Spec


class Start:
    """From scratch. Each other start overrides what it knows better."""

    description = "from scratch"

    @property
    def pretrained(self) -> bool:
        """Whether the network is shaped for ImageNet weights, with three channels even for grey."""
        return False

    def normalisation(self, name: str) -> Normalisation | None:
        """None leaves it to the data."""
        return None

    def shape(self, wanted: Shape) -> Shape:
        return wanted

    def learnt(self, images: ImageStore, observer: Observer) -> np.ndarray | None:
        """For each row, whether the start has been trained on it."""
        return None

    def marks(self, images: ImageStore, train: np.ndarray) -> np.ndarray:
        """Of all images that the model will have been trained on."""
        return images.marks(train)

    def build(self, spec: Spec) -> Classifier:
        return build(spec)

    def fingerprint(self, model: Classifier) -> str:
        """Of all that went into `model` besides the settings. A resume must match it."""
        return ""


@dataclass
class Pretrained(Start):
    weights: Path
    source: str  # as the user named them, if they did
    description = "pretrained"

    @property
    def pretrained(self) -> bool:
        return True

    def normalisation(self, name: str) -> Normalisation:
        return normalisation_of(name, self.source)

    def build(self, spec: Spec) -> Classifier:
        return build(spec, self.weights)

    def fingerprint(self, model: Classifier) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        with self.weights.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


@dataclass
class OwnNetwork(Start):
    function: NetworkFunction
    description = "your own network"

    def build(self, spec: Spec) -> Classifier:
        model = Classifier(spec, own_body(spec, self.function))
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise UserError(f"{spec.name} has no parameter to train.")
        return model

    def fingerprint(self, model: Classifier) -> str:
        return structure_of(model.backbone)
