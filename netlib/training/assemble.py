"""From a plan to the batches and the learner that train it."""

from dataclasses import fields

import numpy as np
import torch
from torch import nn

from data.augment import Augmentation
from data.batches import Source, TrainingBatches
from data.order import Order
from netlib.job import Job
from netlib.plan import Plan
from netlib.settings import Settings
from netlib.training.features import cached_features
from netlib.training.learner import Learner


def augmentation_of(settings: Settings) -> Augmentation:
    return Augmentation(**{f.name: getattr(settings, f.name) for f in fields(Augmentation)})


def assemble(plan: Plan, job: Job) -> tuple[Learner, TrainingBatches]:
    settings, dataset = plan.settings, plan.dataset
    augmentation = augmentation_of(settings)
    network: nn.Module = plan.model
    stored = dataset.images.pixels
    if settings.freeze and not augmentation.active:
        network, stored = plan.model.trained_part(), cached_features(plan, job)

    rows = dataset.rows["train"]
    sizes = np.bincount(dataset.labels[rows])
    rarity = sizes.mean() / sizes
    chances = rarity[dataset.labels[rows]] if settings.balance == "sample" else None
    class_weights = rarity if settings.balance == "weight" else np.ones_like(rarity)
    batches = TrainingBatches(
        source=Source(stored, job.device),
        labels=dataset.labels,
        order=Order(rows, settings.batch_size, settings.seed, chances),
        augmentation=augmentation,
        image_size=settings.image_size,
        seed=settings.seed,
        rank=job.rank,
        world_size=job.world_size,
        accumulate=settings.accumulate,
    )
    _keep_statistics_fresh(network, settings.epochs * batches.order.steps_per_epoch)
    return Learner(network, torch.from_numpy(class_weights).float(), settings, job), batches


def _keep_statistics_fresh(network: nn.Module, steps: int) -> None:
    """In a short run, batch norm's usual average would still hold the weights of long ago."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.momentum is not None:
            layer.momentum = max(layer.momentum, min(0.3, 25 / steps))
