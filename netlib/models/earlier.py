"""Going on from an earlier run: its network, its preprocessing, and the images it has learnt."""

import csv
import os
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from netlib.base.cells import plain
from netlib.base.errors import UserError, damaged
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
class EarlierRun(Pretrained):
    function: NetworkFunction | None = None
    description = "going on from an earlier run"

    @cached_property
    def saved(self) -> SavedModel:
        return read_model(self.weights)

    def normalisation(self, name: str) -> Normalisation:
        return self.saved.spec.mean, self.saved.spec.std

    def shape(self, wanted: Shape) -> Shape:
        return replace(wanted, channels=self.saved.spec.channels, white=self.saved.spec.white)

    def learnt(self, images: ImageStore, observer: Observer) -> np.ndarray | None:
        if self.saved.trained_on is not None:
            return images.among(self.saved.trained_on)
        if not self.weights.with_name(SPLIT).exists():
            observer.notice(
                f"{self.weights} does not record its training images, and its {SPLIT} is not "
                "beside it. The scores hold only if it trained on none of those that are scored."
            )
            return None
        return self._listed(images, observer)

    def marks(self, images: ImageStore, train: np.ndarray) -> np.ndarray:
        earlier = self.saved.trained_on
        return images.marks(train) if earlier is None else np.union1d(images.marks(train), earlier)

    def build(self, spec: Spec) -> Classifier:
        spec = replace(spec, pretrained=self.saved.spec.pretrained)  # it shapes the architecture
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

    def _listed(self, images: ImageStore, observer: Observer) -> np.ndarray:
        """From the run's split.csv: by content where its files still exist, else by name."""
        table, index = self.weights.with_name(SPLIT), images.index
        try:
            with table.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
                paths = {plain(r["path"]) for r in csv.DictReader(file) if r["split"] == "train"}
        except (KeyError, AttributeError, csv.Error):
            raise damaged(table) from None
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
        return learnt | images.among(np.array(marks, np.uint64))
