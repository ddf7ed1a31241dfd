"""All that is settled before the first step: settings, data, task and a way to make the model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch

from netlib.base.errors import UserError
from netlib.base.parallel import interruptibly
from netlib.config.recipes import RESIZING, Device, resolve
from netlib.config.settings import Given, Settings, cache_folder, data_folder
from netlib.data.cache import cached_images
from netlib.data.copies.families import Copies, find_copies
from netlib.data.dataset import Dataset, split_dataset
from netlib.data.decode import VIEWED, Shape
from netlib.data.exclusion import excluded_rows
from netlib.data.index import Index
from netlib.data.outline import outline_of
from netlib.data.sources.named import with_arc_split
from netlib.data.sources.reading import Reading
from netlib.data.sources.recognise import index_of
from netlib.data.split import SplitRule
from netlib.data.store import ImageStore
from netlib.models.classifier import Classifier
from netlib.models.depth import drop_paths
from netlib.models.earlier import EarlierBackbone, EarlierRun
from netlib.models.hub import earlier_model, find_weights
from netlib.models.own import NetworkFunction
from netlib.models.registry import architecture, takes
from netlib.models.saved import read_model
from netlib.models.spec import IMAGENET_MEAN, IMAGENET_STD, Normalisation, Spec
from netlib.models.start import OwnNetwork, Pretrained, Start
from netlib.runtime.hardware import can_compile, native_precision
from netlib.runtime.job import Job
from netlib.tasks.known import task_for
from netlib.tasks.task import Task
from netlib.training.memory import refuse_too_large


@dataclass(frozen=True)
class Setup:
    """It holds no folder and no lock, so anything that needs the data and a model can make one."""

    settings: Settings
    dataset: Dataset
    task: Task
    start: Start
    spec: Spec

    @classmethod
    def of(
        cls,
        index: Index,
        settings: Settings,
        function: NetworkFunction | None,
        job: Job,
        copies: Copies | None = None,
        scored: bool = True,
    ) -> Self:
        """Decode and split, in all processes. `function` makes the user's own network.

        A run that goes on brings the `copies` that it found, and so keeps its splits. Data that
        is not to be `scored` needs no val or test split.
        """
        with job.together(slow=True):
            start = _start(settings, function, job)
            refuse_too_large(settings, function, index, job)
            images = _images(index, settings, start, job)
            if job.is_main and settings.near_copies and not copies:
                copies = find_copies(images, job.observer)
        copies = job.from_main(copies)
        with job.together(slow=True):
            dataset = _dataset(images, copies, settings, start, job, scored)
            task = task_for(dataset.classes, dataset.labels[dataset.rows["train"]])
            return cls(settings, dataset, task, start, _spec(settings, dataset, task, start))

    def with_settings(self, **changes: object) -> Self:
        """For those that leave the images and the network as they are."""
        return replace(self, settings=replace(self.settings, **changes))  # type: ignore[arg-type]

    def new_model(self) -> Classifier:
        """The same one each time, and in every process."""
        settings = self.settings
        torch.default_generator.manual_seed(settings.seed)
        model = self.start.build(self.spec)
        self.freeze(model)
        if settings.drop_path:
            drop_paths(model, settings.drop_path)
        for size in set(settings.training_sizes()):
            if not takes(model, self.spec.channels, size):
                raise UserError(
                    f"{settings.model} at --image-size {settings.image_size} cannot also take "
                    f"{size} px. Raise --train-size, or leave it out."
                )
            model.train()
        learns_statistics = (
            m.training and "BatchNorm" in type(m).__name__ for m in model.modules()
        )
        if settings.batch_size == 1 and any(learns_statistics):
            raise UserError(f"{settings.model} has batch norm, which needs --batch-size 2 or more.")
        return model

    def freeze(self, model: Classifier) -> None:
        settings = self.settings
        if settings.freeze:
            model.freeze(settings.train_dense)
        elif settings.frozen_stages >= len(model.stages()):
            raise UserError(f"--frozen-stages needs a ConvNeXt, not {settings.model}.")
        elif settings.frozen_stages:
            model.freeze_stages(settings.frozen_stages)
        if not settings.train_depthwise:
            model.freeze_depthwise()


def index_and_settings(given: Given, job: Job, images: object = None) -> tuple[Index, Settings]:
    """What can be known without decoding an image. `images` are data that is in memory."""
    folders = data_folder(given.get("data_dir", "")), cache_folder(given.get("cache_dir", ""))
    data, reading = given["data"] if images is None else images, Reading.from_options(given)
    for leading in (True, False):  # one process on each machine looks at the files, for all
        with job.together(slow=True):
            if job.is_node_main == leading:
                index = index_of(data, *folders, reading, job.observer, checked=not leading)
    with job.together(slow=True):
        gpu = job.device.type == "cuda"
        device = Device(gpu, native_precision(job.device), job.world_size, gpu and can_compile())
        file = "weights" in given and earlier_model(given["weights"])
        earlier = read_model(file).spec if file else None
        if earlier and not given.get("inherit", True):
            given, earlier = {"model": earlier.name} | given, None
        settings = resolve(given, outline_of(index), device, earlier)
    # Nodes may differ in hardware and in their cache folder; the main one picks the recipe.
    own_paths = {name: getattr(settings, name) for name in ("data", "data_dir", "cache_dir")}
    return index, replace(job.from_main(settings), **own_paths)


def _start(settings: Settings, function: NetworkFunction | None, job: Job) -> Start:
    if settings.weights and (file := earlier_model(settings.weights)):
        if settings.inherit:
            return EarlierRun(file, settings.weights, function)
        return EarlierBackbone(file, settings.weights)
    if function is not None:
        return OwnNetwork(function)
    if not settings.pretrained:
        return Start()
    source = settings.weights or architecture(settings.model).hub
    if not source:
        raise UserError(
            f"The Hub has no ImageNet weights for {settings.model}. Pass --weights FILE."
        )
    by_hand = data_folder(settings.data_dir) / "weights"
    file = interruptibly(lambda: find_weights(source, by_hand), job.watch.check)
    return Pretrained(file, settings.weights)


def _images(index: Index, settings: Settings, start: Start, job: Job) -> ImageStore:
    if settings.split == "arc":
        index = with_arc_split(index, settings.seed)
    cache = cache_folder(settings.cache_dir)
    # All processes compress. For plain pixels, one decodes while the others wait.
    threads = job.threads * (1 if settings.stored_size else job.processes_on_node)
    resizing = {name: getattr(settings, name) for name in RESIZING}
    shape = start.shape(Shape(settings.image_size, **resizing))
    return cached_images(index, shape, cache, threads, job.observer, settings.stored_size)


def _dataset(
    images: ImageStore,
    copies: Copies | None,
    settings: Settings,
    start: Start,
    job: Job,
    scored: bool,
) -> Dataset:
    shares = settings.val_fraction, settings.test_fraction
    rule = SplitRule(settings.seed, *shares, settings.fold_numbers())
    if settings.overfit or settings.profile:  # they keep no score, and have only a small sample
        return split_dataset(images, rule, job.observer)
    table = settings.exclude
    excluded = excluded_rows(images.index, Path(table), job.observer) if table else set()
    learnt = start.learnt(images, job.observer)
    return split_dataset(images, rule, job.observer, learnt, copies, excluded, scored)


def _spec(settings: Settings, dataset: Dataset, task: Task, start: Start) -> Spec:
    shape = dataset.images.shape
    mean, std = _normalisation(settings, dataset, start)
    if len(mean) > shape.channels and not start.pretrained:
        mean, std = (sum(mean) / len(mean),), (sum(std) / len(std),)
    return Spec(
        name=settings.model,
        task=task.name,
        classes=tuple(dataset.classes),
        image_size=settings.image_size,
        channels=shape.channels,
        fit=settings.fit,
        interpolation=settings.interpolation,
        mean=mean,
        std=std,
        pretrained=start.pretrained,
        precision=settings.precision,
        white=shape.white,
        black=shape.black,
        decoding=settings.decoding,
        drop_path=settings.drop_path,
    )


def _normalisation(settings: Settings, dataset: Dataset, start: Start) -> Normalisation:
    if settings.normalize == "half":
        return (0.5,), (0.5,)
    known, channels = start.normalisation(settings.model), dataset.images.shape.channels
    if settings.normalize == "imagenet":
        known = IMAGENET_MEAN, IMAGENET_STD
    if known and (channels in VIEWED or len(known[0]) in (1, channels)):
        return known
    return dataset.mean_and_deviation()
