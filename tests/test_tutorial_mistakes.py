"""Seven mistakes that the well-known tutorials make, and netlib must not."""

import numpy as np
import pytest
import torch

from netlib.base.observer import SILENT
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.sources.named import Place, turntable
from netlib.inference.scorer import Scorer
from netlib.models.registry import blank_body, build
from netlib.models.spec import Spec
from netlib.report.pictures import look_inside
from tests.support import QUICK, class_folders, fit, rows_of

TWO = ("cat", "dog")


def test_1_the_coil_label_is_the_object_and_not_the_pose(tmp_path):
    for thing in range(1, 21):
        for pose in range(72):
            (tmp_path / f"obj{thing}__{pose}.png").touch()
    entries = turntable(Place(CATALOGUE["coil20"], tmp_path, tmp_path, SILENT)).entries
    assert all(entry.name.startswith(f"{entry.label}__") for entry in entries)
    assert len({entry.label for entry in entries}) == 20


def test_2_no_test_image_is_trained_on(tmp_path):
    fit(tmp_path, *QUICK, "--epochs", 1)
    listed = rows_of(tmp_path / "split.csv")
    assert len({row["path"] for row in listed}) == len(listed) == 1797
    scored = [row["path"] for row in rows_of(tmp_path / "predictions.csv")]
    assert scored == [row["path"] for row in listed if row["split"] == "test"]


@pytest.mark.parametrize("size", [67, 94, 95, 128])
@pytest.mark.parametrize("name", ["lenet", "lenet-wide", "alexnet", "vgg16", "cnn4"])
def test_3_dense_widths_follow_the_image_size(name, size):
    body = blank_body(Spec(name, TWO, size, 1))
    network = torch.nn.Sequential(body.backbone, body.dense).to("meta")
    assert network(torch.zeros(2, 1, size, size, device="meta")).shape == (2, body.width)


def test_4_vgg_s_last_layer_is_replaced():
    assert build(Spec("vgg16", TWO, 32, 3)).eval()(torch.rand(1, 3, 32, 32)).shape == (1, 2)


def test_5_the_test_set_is_seeded_and_never_augmented(tmp_path):
    still = [
        *QUICK,
        "--model",
        "lenet-relu",
        "--lr",
        0,
        "--data",
        class_folders(tmp_path / "in", {"a": 20, "b": 20}),
    ]
    fit(tmp_path / "plain", *still, "--no-augment")
    fit(tmp_path / "wild", *still, "--rotate", 90, "--erase", 1)
    assert rows_of(tmp_path / "plain/predictions.csv") == rows_of(tmp_path / "wild/predictions.csv")


def test_6_validation_picks_the_epoch_and_the_test_set_is_scored_once_at_the_end(
    tmp_path, monkeypatch
):
    scored, real = [], Scorer.rounds
    monkeypatch.setattr(
        Scorer, "rounds", lambda *a, **k: scored.append(set(a[2].tolist())) or real(*a, **k)
    )
    fit(tmp_path, *QUICK, "--epochs", 3)
    rows = {"train": set(), "val": set(), "test": set()}
    for row in rows_of(tmp_path / "split.csv"):
        rows[row["split"]].add(int(row["path"][-4:]))
    assert scored == [rows["val"]] * 3 + [rows["test"]]


@pytest.mark.parametrize(
    "name",
    [
        "lenet",
        "lenet-relu",
        "lenet-bn",
        "lenet-wide",
        "alexnet",
        "resnet18",
        "fastnet",
        "timm/test_efficientnet",
    ],
)
def test_7_feature_maps_and_grad_cam_work_for_any_conv_model(name):
    """With weights that only pass brightness on, both must light up where the image does."""
    size = 160 if name == "alexnet" else 64
    model = build(Spec(name, TWO, size, 1, mean=(0.0,)))
    for key, values in model.named_parameters():
        values.data.fill_(0 if key.endswith("bias") else 1 / values[0].numel())
    images = torch.zeros(2, 1, size, size)
    images[0, 0, : size // 2, : size // 2] = images[1, 0, size // 2 :, size // 2 :] = 1
    cams, maps = look_inside(model, images)

    def brightest_quarter(pixels):
        half = len(pixels) // 2
        return pixels.reshape(2, half, 2, half).mean((1, 3)).argmax()

    # Yellow less blue is the heat alone, without the grey image under it.
    heat = [np.asarray(cam, int) @ (1, 1, -2) for cam in cams]
    assert [brightest_quarter(pixels) for pixels in heat] == [0, 3]
    first_tiles = [np.asarray(sheet)[:56, :56, 0] for sheet in maps.values()]
    assert [brightest_quarter(pixels) for pixels in first_tiles] == [0, 0]
