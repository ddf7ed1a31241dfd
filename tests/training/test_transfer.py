"""Freezing, fine-tuning and cached features."""

import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from netlib.data.formats import opening
from netlib.inference.scorer import Scorer
from tests.support import (
    PYTHON,
    assert_same_weights,
    class_folders,
    fit,
    noise,
    run,
    weights_of,
)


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
    computed, real = [], Scorer.rounds

    def rounds(scorer, feed, rows, *rest, **more):
        if feed.read(rows[:1]).ndim == 4:
            computed.append(len(rows))
        return real(scorer, feed, rows, *rest, **more)

    monkeypatch.setattr(Scorer, "rounds", rounds)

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


def test_features_of_a_file_that_becomes_readable_are_computed_again(
    transfer, tmp_path, monkeypatch
):
    """As when a share comes back or a decoder is installed: the file's stamp does not change."""
    real = opening._file
    with monkeypatch.context() as patch:
        patch.setattr(opening, "_file", lambda path: real(path + "gone" * path.endswith("a/0.png")))
        assert len(fit(tmp_path / "broken", *transfer, "--freeze")["skipped_files"]) == 1
    assert not fit(tmp_path / "repaired", *transfer, "--freeze")["skipped_files"]
    fit(tmp_path / "fresh", *transfer, "--freeze", "--cache-dir", "other")
    assert_same_weights(tmp_path / "repaired", tmp_path / "fresh")


def test_features_on_a_full_disk_name_the_cache(transfer, tmp_path):
    limited = ["bash", "-c", 'ulimit -f 60; exec "$@"', "-"]  # writes fail as on a full disk
    for size, part in ((16, "features"), (64, "images")):
        options = [*transfer, "--freeze", "--image-size", size, "--cache-dir", "cache"]
        output = run(*limited, *PYTHON, *options, status=1)
        assert output.splitlines()[-1].startswith(f"error: {tmp_path}/cache/{part}/")
