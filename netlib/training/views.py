"""Predicting from an image's flipped views, where validation shows that it gains."""

from dataclasses import replace

import numpy as np

from netlib.data.feed import Feed
from netlib.inference.scorer import Scorer
from netlib.models.classifier import Classifier
from netlib.runtime.job import Job
from netlib.tasks.intervals import advantage
from netlib.training.setup import Setup


def try_views(setup: Setup, model: Classifier, feed: Feed, job: Job) -> float | None:
    """If the views gain, put them into the model's spec and give their validation accuracy."""
    task, rows, plain = setup.task, setup.dataset.rows["val"], model.spec
    labels = setup.dataset.labels[rows]
    errors: list[np.ndarray] = []
    scores = []
    for views in (1, setup.settings.views):
        model.spec = replace(plain, views=views, temperature=1.0)
        logits = Scorer.of(model, job, setup.settings.precision).logits(feed, rows, "Trying views")
        model.spec = replace(model.spec, temperature=task.temperature(logits, labels))
        chances = task.probabilities(logits / model.spec.temperature)
        # Far more images change their confidence than their answer, so this shows a smaller gain.
        errors.append((chances - task.indicators(labels)).square().sum(1).numpy())
        scores.append(task.scores(logits, labels))
    if task.merit(scores[1]) >= task.merit(scores[0]) and advantage(errors[0] - errors[1]) > 1:
        return float(scores[1]["accuracy"])
    model.spec = plain
    return None
