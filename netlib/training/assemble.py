"""From a setup and its model to the batches and the learner that train it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from netlib.config.recipes import AUTOTUNE_FROM, augmentation_of
from netlib.config.settings import Settings
from netlib.data.batches import SMALLEST_PIECE, TrainingBatches, examples
from netlib.data.feed import Feed
from netlib.data.order import Order
from netlib.models.classifier import Classifier
from netlib.runtime.hardware import autocast
from netlib.runtime.job import Job
from netlib.training.features import cached_features
from netlib.training.learner import Learner, Objective
from netlib.training.memory import fits_on_card
from netlib.training.probe import Probe
from netlib.training.setup import Setup


def assemble(
    setup: Setup, model: Classifier, job: Job, probe: Probe
) -> tuple[Learner, TrainingBatches]:
    settings, dataset, task = setup.settings, setup.dataset, setup.task
    augmentation = augmentation_of(settings)
    network: nn.Module = model
    stored, held = dataset.images.pixels, None
    sizes = settings.training_sizes()
    unchanging = not augmentation.active and not sizes
    if settings.freeze and unchanging:
        network, stored = model.trained_part(), cached_features(setup, model, job)
    elif settings.frozen_stages and unchanging and probe.can_keep:
        network, (held, stored) = model.trained_part(), probe.maps(settings.frozen_stages)
    probe.release()

    rows = dataset.rows["train"]
    chances = task.chances(dataset.labels[rows]) if settings.balance == "sample" else None
    batches = TrainingBatches(
        feed=Feed(stored, job.device, size=settings.image_size, rows=held),
        labels=dataset.labels,
        order=Order(rows, settings.batch_size, settings.seed, chances),
        augmentation=augmentation,
        image_size=settings.image_size,
        seed=settings.seed,
        rank=job.rank,
        world_size=job.world_size,
        accumulate=min(settings.accumulate, settings.batch_size, len(rows)),
        sizes=sizes,
    )
    _keep_statistics_fresh(network, settings.epochs * batches.order.steps_per_epoch)
    weights = task.rarity if settings.balance == "weight" else np.ones(len(task.classes))
    objective = Objective(
        network, task, torch.from_numpy(weights).float(), settings.label_smoothing
    )
    if job.device.type == "cuda":
        batches = _in_passes_that_fit(batches, objective.to(job.device), settings, job)
        settings = replace(settings, accumulate=batches.accumulate)
        pixels = settings.epochs * len(rows) * settings.image_size**2 / job.world_size
        torch.backends.cudnn.benchmark = settings.compile or pixels >= AUTOTUNE_FROM
    return Learner(objective, settings, job, model), batches


def _in_passes_that_fit(
    batches: TrainingBatches, objective: Objective, settings: Settings, job: Job
) -> TrainingBatches:
    def one_pass() -> Tensor:
        # The last epoch has the largest images, and the last of the pieces is among the largest.
        batch = batches.at((settings.epochs - 1) * batches.order.steps_per_epoch)
        augmented = examples(batch.pieces[-1], batch.image_size)
        with autocast(job.device, settings.precision):
            loss: Tensor = objective.train()(*augmented)[0]
        return loss

    asked, most = batches.accumulate, batches.order.usual_size // (SMALLEST_PIECE * job.world_size)
    while 2 * batches.accumulate <= most and not fits_on_card(one_pass, objective, job):
        batches = replace(batches, accumulate=2 * batches.accumulate)
    if batches.accumulate > asked:
        job.terminal.notice(f"To fit in memory, each batch takes {batches.accumulate} passes.")
    return batches


def _keep_statistics_fresh(network: nn.Module, steps: int) -> None:
    """In a short run, batch norm's usual average would still hold the weights of long ago."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.momentum is not None:
            layer.momentum = max(layer.momentum, min(0.3, 25 / steps))
