"""The step, the optimizers and the schedules."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import PartialState

from netlib.base.errors import UserError
from netlib.config.settings import Settings
from netlib.data.augment import Augmentation
from netlib.data.batches import Examples, TrainingBatches, examples
from netlib.data.feed import Feed
from netlib.data.order import Order
from netlib.models.registry import build
from netlib.models.spec import Spec
from netlib.tasks.single_label import SingleLabel
from netlib.training.learner import Learner, Objective
from netlib.training.optimizers import learning_rate, make_optimizer
from tests.support import (
    QUICK,
    fit,
    weights_of,
)


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_a_step_needs_no_cpu_tensor_and_reads_nothing_back(optimizer, resident, monkeypatch):
    """On the meta device, either would raise."""
    meta = torch.device("meta")
    PartialState(cpu=True)
    monkeypatch.setitem(PartialState._shared_state, "device", meta)
    settings = Settings(
        optimizer=optimizer,
        precision="fp32",
        image_size=16,
        clip_grad=1,
        ema=0.9,
        accumulate=2,
        label_smoothing=0.1,
    )
    model = build(Spec("cnn4", ("a", "b"), 16, 3))
    learner = Learner(
        Objective(model, SingleLabel("ab"), torch.ones(2), 0.1),
        settings,
        SimpleNamespace(device=meta, rank=0, world_size=1),
    )
    source = Feed(np.zeros((8, 16, 16, 3), np.uint8), meta, resident)
    augmentation = Augmentation(*[0.3] * 10)
    batches = TrainingBatches(
        source, np.zeros(8, int), Order(np.arange(8), 4, 0), augmentation, 16, 0, accumulate=2
    )
    for step, batch in enumerate(batches.between(0, 2)):
        assert all(tensor.is_meta for piece in batch.pieces for tensor in examples(piece, 16))
        learner.step(batch, step, 0.1)
    assert len(learner.state()["optimizer"]) == len(list(model.parameters()))
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        learner.take_tally()


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_the_fused_step_on_channels_last_kernels_equals_the_plain_one(name):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(4, 5, 3)
    ours = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    optimizers = (
        make_optimizer(ours, Settings(optimizer=name, lr=0.1), torch.device("cpu")),
        torch.optim.SGD(plain.parameters(), 0.1, 0.9)
        if name == "sgd"
        else torch.optim.Adam(plain.parameters(), 0.1, (0.9, 0.99)),
    )
    for images in torch.rand(3, 2, 4, 6, 6):
        for layer, optimizer in zip((ours, plain), optimizers, strict=True):
            layer(images).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(ours.weight, plain.weight, rtol=1e-4, atol=1e-4)
    assert ours.weight.is_contiguous(memory_format=torch.channels_last)


def test_the_loss_is_smoothed_cross_entropy_on_mixed_labels():
    logits, labels = torch.randn(5, 4), torch.randint(4, (5, 2))
    piece = Examples(logits, labels, torch.tensor([[0.7, 0.3]] * 5))
    targets = torch.zeros(5, 4).scatter_add(1, labels, piece.weights)
    expected = torch.nn.functional.cross_entropy(
        logits, targets, label_smoothing=0.2, reduction="sum"
    )
    torch.testing.assert_close(
        Objective(torch.nn.Identity(), SingleLabel("abcd"), torch.ones(4), 0.2)(*piece)[0], expected
    )


@pytest.mark.parametrize(
    ("schedule", "warmup", "expected"),
    [
        ("constant", 0, [1, 1, 1, 1]),
        ("step", 0, [1, 0.1, 0.01, 0.01]),
        ("onecycle", 0.2, [0, 0.8333, 0.4167, 0]),
        ("cosine", 0, [1, 0.75, 0.25, 0]),
    ],
)
def test_schedules(schedule, warmup, expected):
    settings = Settings(lr=1, epochs=30, schedule=schedule, warmup=warmup)
    rates = [learning_rate(settings, step, 1000) for step in (0, 10_000, 20_000, 29_999)]
    assert rates == pytest.approx(expected, abs=1e-3)


def test_clipping_bounds_a_step_and_ema_trails_the_weights(tmp_path):
    one_step = [
        *QUICK,
        "--model",
        "lenet",
        "--epochs",
        1,
        "--batch-size",
        2000,
        "--optimizer",
        "sgd",
    ]
    one_step += ["--schedule", "constant", "--warmup", 0, "--weight-decay", 0, "--clip-grad", 0.01]
    runs = {"start": ["--lr", 0], "moved": ["--lr", 10], "averaged": ["--lr", 10, "--ema", 0.99]}
    for name, options in runs.items():
        fit(tmp_path / name, *one_step, *options)
    start, moved, averaged = (
        torch.cat([t.flatten() for t in weights_of(tmp_path / name).values()]) for name in runs
    )
    assert (moved - start).norm().item() == pytest.approx(0.1, rel=1e-3)
    torch.testing.assert_close(averaged, torch.lerp(start, moved, 0.9))


@pytest.mark.parametrize("model", ["lenet", "resnet50", "vgg16"])
def test_a_step_beyond_all_memory_is_refused_before_an_image_is_decoded(model, tmp_path):
    options = ["--model", model, "--image-size", 4096, "--batch-size", 800, "--cache-dir", "cache"]
    with pytest.raises(UserError, match=r"needs over [\d,]+ GB of memory"):
        fit(tmp_path / "run", *QUICK, *options)
    assert not list(tmp_path.glob("cache/images"))
