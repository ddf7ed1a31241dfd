"""Going on from an earlier run: its network, its preprocessing, and the images it has learnt."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from netlib.base.cells import read_table
from netlib.base.errors import UserError
from netlib.base.observer import Observer
from netlib.base.run_files import SPLIT
from netlib.data.decode import Shape, decode_all
from netlib.data.store import ImageStore
from netlib.models.classifier import Classifier
from netlib.models.own import NetworkFunction, own_body
from netlib.models.registry import blank_body
from netlib.models.saved import SavedModel, read_model
from netlib.models.spec import Normalisation, Spec
from netlib.models.start import Pretrained


@dataclass
class EarlierBackbone(Pretrained):
    """--no-inherit: like any pretrained weights, but the images that they have learnt are known."""

    _learnt: np.ndarray = field(init=False, default_factory=lambda: np.zeros(0, np.uint64))

    @cached_property
    def saved(self) -> SavedModel:
        return read_model(self.weights)

    def learnt(self, images: ImageStore, observer: Observer) -> np.ndarray:
        recorded = self.saved.trained_on
        self._learnt = self._unrecorded(images, observer) if recorded is None else recorded
        return images.among(self._learnt)

    def marks(self, images: ImageStore, train: np.ndarray) -> np.ndarray:
        return np.union1d(images.marks(train), self._learnt)

    def _unrecorded(self, images: ImageStore, observer: Observer) -> np.ndarray:
        # Runs of format 1 started from such files with the usual split, and must resume with it.
        observer.notice(
            f"{self.weights} does not record its training images. The scores hold only if it "
            "trained on none of those that are scored."
        )
        return self._learnt


@dataclass
class EarlierRun(EarlierBackbone):
    function: NetworkFunction | None = None
    description = "going on from an earlier run"

    @property
    def pretrained(self) -> bool:
        return self.saved.spec.pretrained

    def normalisation(self, name: str) -> Normalisation:
        return self.saved.spec.mean, self.saved.spec.std

    def shape(self, wanted: Shape) -> Shape:
        spec = self.saved.spec
        return replace(wanted, channels=spec.channels, black=spec.black, white=spec.white)

    def build(self, spec: Spec) -> Classifier:
        model = self._blank(spec)
        state, stored = model.state_dict(), dict(self.saved.tensors)
        if spec.classes != self.saved.spec.classes:
            stored |= {name: self._by_class(name, spec.classes) for name in self._heads(model)}
        for name in state.keys() | stored.keys():
            if name not in state or name not in stored or state[name].shape != stored[name].shape:
                size = self.saved.spec.image_size
                advice = f" It was trained at --image-size {size}." * (size != spec.image_size)
                raise UserError(f"{self.weights} does not fit this network at {name}.{advice}")
        model.load_state_dict(stored)
        return model

    def _blank(self, spec: Spec) -> Classifier:
        return Classifier(
            spec, own_body(spec, self.function) if self.function else blank_body(spec)
        )

    def _heads(self, model: Classifier) -> list[str]:
        """The tensors with a row for each class."""
        if self.function is None:
            return ["head.weight", "head.bias"]
        wider = self._blank(replace(model.spec, classes=(*model.spec.classes, ""))).state_dict()
        names = (name for name, t in model.state_dict().items() if t.shape != wider[name].shape)
        count = len(self.saved.spec.classes)
        return [n for n in names if n in self.saved.tensors and len(self.saved.tensors[n]) == count]

    def _by_class(self, name: str, classes: tuple[str, ...]) -> Tensor:
        """A known class keeps its row. A new one gets the mean, which favours no image."""
        rows = self.saved.tensors[name]
        known, mean = dict(zip(self.saved.spec.classes, rows, strict=True)), rows.mean(0)
        return torch.stack([known.get(label, mean) for label in classes])

    def _unrecorded(self, images: ImageStore, observer: Observer) -> np.ndarray:
        """From the run's split.csv: by content where its files still exist, else by name."""
        table, index = self.weights.with_name(SPLIT), images.index
        if not table.exists():
            return super()._unrecorded(images, observer)
        paths = {path for path, split in read_table(table, "path", "split") if split == "train"}
        here = [index.path(row) for row in range(len(index.entries))]
        learnt = np.array([path in paths for path in here])
        marks: list[int] = []
        endings: set[str] = set()
        for path in paths.difference(here):
            observer.check_stop()
            if os.path.isfile(path):
                (record,) = decode_all([path], images.shape).records
                marks += filter(None, (record["digest"], record["content"]))
            else:
                parts = path.split("/")
                endings.update("/".join(parts[at:]) for at in range(len(parts)))
        learnt |= np.array([entry.name in endings for entry in index.entries])
        return np.union1d(images.marks(np.flatnonzero(learnt)), np.array(marks, np.uint64))
