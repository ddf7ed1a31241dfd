"""The step, the schedules, transfer learning, and small or skewed data."""

import copy
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import PartialState
from safetensors.torch import load_file, save_file

import train
from data.augment import Augmentation
from data.batches import Piece, Source, TrainingBatches
from data.errors import UserError
from data.order import Order
from netlib.models.registry import build
from netlib.models.spec import Spec
from netlib.settings import Settings
from netlib.training import features, loop
from netlib.training.learner import Learner, Objective
from netlib.training.optimizers import learning_rate, make_optimizer
from tests.support import (
    QUICK,
    assert_same_weights,
    class_folders,
    fit,
    history_of,
    noise,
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
        clip_grad=1,
        ema=0.9,
        accumulate=2,
        label_smoothing=0.1,
    )
    model = build(Spec("cnn4", ("a", "b"), 16, 3))
    learner = Learner(
        model, torch.ones(2), settings, SimpleNamespace(device=meta, rank=0, world_size=1)
    )
    source = Source(np.zeros((8, 16, 16, 3), np.uint8), meta, resident)
    augmentation = Augmentation(*[0.3] * 10)
    batches = TrainingBatches(
        source, np.zeros(8, int), Order(np.arange(8), 4, 0), augmentation, 16, 0, accumulate=2
    )
    for step, batch in enumerate(batches.between(0, 2)):
        assert all(tensor.is_meta for piece in batch.pieces for tensor in piece)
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


@pytest.mark.parametrize(("native", "expected"), [("fp32", "float"), ("bf16", "c10::BFloat16")])
def test_muon_uses_bf16_only_where_it_is_native(native, expected, monkeypatch):
    monkeypatch.setattr("netlib.training.optimizers.native_precision", lambda device: native)
    layer = torch.nn.Linear(8, 8)
    optimizer = make_optimizer(layer, Settings(optimizer="muon"), torch.device("cpu"))
    layer(torch.rand(4, 8)).sum().backward()
    with torch.profiler.profile(record_shapes=True) as recorded:
        optimizer.step()
    products = [event for event in recorded.events() if event.name == "aten::addmm"]
    assert {event.input_dtypes[0] for event in products} == {expected}


def test_the_loss_is_smoothed_cross_entropy_on_mixed_labels():
    logits, labels = torch.randn(5, 4), torch.randint(4, (5, 2))
    piece = Piece(logits, labels, torch.tensor([[0.7, 0.3]] * 5))
    targets = torch.zeros(5, 4).scatter_add(1, labels, piece.weights)
    expected = torch.nn.functional.cross_entropy(
        logits, targets, label_smoothing=0.2, reduction="sum"
    )
    torch.testing.assert_close(
        Objective(torch.nn.Identity(), torch.ones(4), 0.2)(*piece)[0], expected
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


@pytest.fixture
def transfer(tmp_path, resnet18_weights):
    photos = class_folders(tmp_path / "photos", {"a": 12, "b": 12, "c": 12})
    options = ["--data", photos, "--model", "resnet18", "--weights", resnet18_weights]
    return [*options, "--image-size", 32, "--epochs", 3, "--precision", "fp32", "--no-report"]


@pytest.mark.parametrize("extra", [[], ["--rotate", 10]])
def test_freezing_leaves_the_backbone_and_its_statistics_unchanged(
    extra, transfer, resnet18_weights, tmp_path
):
    fit(tmp_path / "run", *transfer, "--freeze", *extra)
    saved = weights_of(tmp_path / "run")
    original = {f"backbone.{k}": v for k, v in load_file(resnet18_weights).items() if "fc" not in k}
    torch.testing.assert_close({k: saved[k] for k in original}, original, rtol=0, atol=0)
    assert saved["head.weight"].shape == (3, 512) and saved["head.weight"].any()


def test_fine_tuning_moves_the_backbone_by_its_share_of_the_rate(
    transfer, resnet18_weights, tmp_path
):
    fit(
        tmp_path / "run", *transfer, "--epochs", 1, "--backbone-lr-scale", 0.01, "--weight-decay", 0
    )
    saved = weights_of(tmp_path / "run")
    moved = (
        (saved["backbone.conv1.weight"] - load_file(resnet18_weights)["conv1.weight"]).abs().max()
    )
    assert 0 < moved < 0.02 * saved["head.weight"].abs().max()


def test_features_are_computed_once_and_never_reused_stale(
    transfer, resnet18_weights, tmp_path, monkeypatch
):
    computed, real = [], features.output_rounds
    monkeypatch.setattr(
        features, "output_rounds", lambda *a: computed.append(len(a[2])) or real(*a)
    )

    def images_computed(name, *options):
        computed.clear()
        fit(tmp_path / name, *transfer, "--freeze", *options)
        return sum(computed)

    assert images_computed("first") == 36
    assert images_computed("again") == images_computed("other split", "--seed", 1) == 0
    (stored,) = (
        p
        for p in Path(os.environ["NETLIB_CACHE_DIR"]).glob("features/*/state.json")
        if str(tmp_path) in p.read_text()
    )
    os.truncate(stored.with_name("features"), 30 * 512 * 4 + 7)  # as a kill would leave it
    assert images_computed("completed") == 6
    assert_same_weights(tmp_path / "first", tmp_path / "again")
    assert_same_weights(tmp_path / "first", tmp_path / "completed", tolerance=1e-3)

    changed = load_file(resnet18_weights)
    changed["bn1.bias"] += 0.1
    save_file(changed, "changed.safetensors")
    assert images_computed("weights", "--weights", "changed.safetensors") == 36
    assert images_computed("size", "--image-size", 40) == 36
    assert images_computed("precision", "--precision", "bf16") == 36
    noise(5).save(tmp_path / "photos/a/0.png")
    assert images_computed("files") == 36


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"a": 5, "b": 5}, []),
        ({"a": 10, "b": 10, "pair": 2}, ["--balance", "sample"]),
        ({"a": 7, "b": 6}, ["--batch-size", 2]),  # nine images: a last batch of one
        ({"a": 7, "b": 6}, ["--batch-size", 4, "--accumulate", 8]),
    ],
)
def test_tiny_data_trains_under_batch_norm(sizes, options, tmp_path):
    result = fit(
        tmp_path / "run", *QUICK, "--data", class_folders(tmp_path / "photos", sizes), *options
    )
    assert result["classes"] == list(sizes) and "test_top5_accuracy" not in result
    assert sum(result["counts"].values()) == sum(sizes.values())


def test_a_batch_of_one_under_batch_norm_names_the_cause(tmp_path):
    with pytest.raises(UserError, match="batch norm"):
        fit(tmp_path, *QUICK, "--batch-size", 1)


def test_on_skewed_data_balanced_accuracy_is_shown_and_picks_the_weights(
    tmp_path, capsys, monkeypatch
):
    scores = iter([(0.9, 0.5), (0.8, 0.7), (0.95, 0.6)])
    real = loop.overall_scores
    monkeypatch.setattr(
        loop,
        "overall_scores",
        lambda *a: (
            real(*a) | dict(zip(("accuracy", "balanced_accuracy"), next(scores), strict=True))
        ),
    )
    photos = class_folders(tmp_path / "photos", {"common": 40, "rare": 5})
    (photos / "rare/broken.jpg").write_text("text")
    result = fit(tmp_path / "run", *QUICK, "--data", photos, "--epochs", 3)
    assert result["best_epoch"] == 2
    assert result["skipped_files"] == [f"{photos}/rare/broken.jpg"]
    assert ", balanced " in capsys.readouterr().out.splitlines()[-2]
    assert sum("test/accuracy" in point for point in history_of(tmp_path / "run")) == 1


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        (["--dry-run", "--report"], 0, "backbone.0 Conv2d 6 x 28 x 28 156"),
        (["--overfit"], 0, "The model memorised one batch"),
        (
            ["--overfit", "--lr", "0", "--batch-size", "8", "--optimizer", "sgd"],
            1,
            "could not memorise",
        ),
    ],
)
def test_debugging_keeps_nothing(options, status, expected, tmp_path, capsys):
    assert train.train([*QUICK, *options, "--out", "run"]) == status
    output = capsys.readouterr().out
    assert expected in " ".join(output.split()) and "could not be drawn" not in output
    assert not list(tmp_path.iterdir())


def test_a_profile_splits_the_step_and_writes_a_trace(tmp_path, capsys):
    assert train.train([*QUICK, "--profile", "--out", "run"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-5:-1]]
    assert [row[0] for row in rows] == ["data", "forward", "backward", "optimizer"]
    assert all(float(row[1]) > 0 for row in rows)
    assert '"optimizer"' in (tmp_path / "run/trace.json").read_text()


def test_running_out_of_memory_names_what_to_try(tmp_path, monkeypatch):
    monkeypatch.setattr(Objective, "forward", lambda *_: torch.empty(2**55))
    with pytest.raises(UserError, match=r"--accumulate 2, .* --batch-size 32"):
        fit(tmp_path, *QUICK, "--batch-size", 64)
