"""Exported models take the picture as it is, and give netlib's answers without it."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tifffile
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from netlib import Predictor
from netlib.base.errors import UserError
from netlib.commands import export
from netlib.data.decode import Shape, resized
from netlib.export.resizing import Resizing
from netlib.models.registry import build
from netlib.models.saved import save_model
from netlib.models.spec import Spec
from tests.support import NAMES, ROOT, class_folders, fit, netlib, rows_of, run, scene, settled

FITS = ("stretch", "crop", "pad")


def scaled(pixels):
    return (np.atleast_3d(pixels).transpose(2, 0, 1)[None] / 255).astype(np.float32)


def saved(name, size=32, channels=3, **more):
    torch.manual_seed(0)
    spec = Spec(name, (*NAMES, ' two  "words" '), size, channels, temperature=0.2, **more)
    model = settled(build(spec))
    model.head.reset_parameters()
    save_model(model, Path("model.safetensors"))
    return model


def chances_by_the_card(folder, capsys):
    capsys.readouterr()
    with contextlib.chdir(folder):
        exec(Path("README.md").read_text().split("```")[1].removeprefix("python"))
    return eval(capsys.readouterr().out)


@given(*[st.integers(1, 140)] * 2, st.sampled_from(FITS), st.sampled_from(["bilinear", "bicubic"]))
def test_the_graph_s_resize_is_the_decoder_s(width, height, fit, interpolation):
    picture, shape = scene(0, (width, height)), Shape(24, 3, fit, interpolation=interpolation)
    ours = Resizing(shape)(torch.from_numpy(scaled(picture))).numpy()
    assert np.abs(ours - scaled(resized(picture, shape))).max() < 2 / 255


def test_the_graph_rounds_a_resized_picture_as_the_decoder_does():
    picture, shape = scene(0, (203, 171)), Shape(24, 3, interpolation="bicubic", decoding="exact")
    ours = Resizing(shape)(torch.from_numpy(scaled(picture))).numpy()
    assert np.isclose(ours, scaled(resized(picture, shape))).mean() > 0.99


@pytest.mark.parametrize(
    ("channels", "more"),
    [
        (3, {"fit": "crop", "interpolation": "bicubic", "views": 2}),
        (1, {"fit": "pad"}),
        (6, {"task": "multi-label", "thresholds": (0.2, 0.4, 0.5, 0.6, 0.8)}),
    ],
)
def test_any_size_goes_into_the_graph_and_predict_takes_the_file(channels, more, capsys):
    saved("lenet-relu", channels=channels, **more)
    netlib("export", "model.safetensors", "--onnx", "model.onnx")
    assert "12 of 12 generated pictures" in capsys.readouterr().out
    sizes = (32, 32), (90, 41), (20, 77)
    arrays = [np.dstack([scene(0, size), scene(1, size)])[..., :channels] for size in sizes]
    expected = Predictor("model.safetensors").predict(arrays, top_k=5)
    exported = Predictor("model.onnx").predict(arrays, top_k=5)
    many = Predictor("model.onnx").predict(arrays * 3) + Predictor("model.onnx").predict(arrays[:1])
    sure = [prediction.confidence for prediction in expected]
    assert [p.confidence for p in many] == pytest.approx(sure * 3 + sure[:1], abs=1e-4)
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.get_inputs()[0].shape == ["batch", channels, "height", "width"]
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for array, ours, theirs in zip(arrays, expected, exported, strict=True):
        assert theirs.labels == ours.labels
        assert dict(theirs.top) == pytest.approx(dict(ours.top), abs=1e-4)
        logits = torch.from_numpy(session.run(None, {"images": scaled(array)})[0][0])
        chances = (logits.sigmoid() if "task" in more else logits.softmax(0)).tolist()
        assert dict(zip(classes, chances, strict=True)) == pytest.approx(dict(ours.top), abs=5e-4)


def test_int8_is_small_and_checked_and_predicts_without_torch(tmp_path, capsys, monkeypatch):
    photos = class_folders(tmp_path / "photos", {"a": 30, "b": 30, "c": 30})
    fit(tmp_path / "run", "--data", photos, "--model", "lenet-wide", "--epochs", 5, "--no-report")
    moved = photos.rename("moved")
    with pytest.raises(UserError, match="--data says where"):
        netlib("export", "run", "--onnx", "small.onnx", "--int8")
    words = ["export", "run", "--onnx", "small.onnx", "--int8", "--data", moved]
    class_folders(tmp_path / "others", {"c": 30, "a": 30, "b": 30})  # the same names, other tints
    with pytest.raises(UserError, match="are not the run's"):
        netlib(*words[:-1], "others")
    monkeypatch.setattr(export, "MOST_LOSS", -1)
    with pytest.raises(UserError, match="nothing is written"):
        netlib(*words)
    assert not Path("small.onnx").exists()
    lost = next(row["path"] for row in rows_of("run/split.csv") if row["split"] == "val")
    (moved / Path(lost).relative_to(photos)).unlink()
    netlib(*words, "--accept-loss")
    output = capsys.readouterr().out
    assert output.count("MB  100.00%") == 4 and "1 of the run's training and validation" in output
    assert "int8 gives 9 of 9 validation images" in output
    assert Path("small.onnx").stat().st_size < Path("run/model.safetensors").stat().st_size / 3

    dropped = (
        "for _ in range(150): netlib.Predictor('small.onnx').predict(numpy.zeros((2, 9, 9, 3)))"
    )
    run(sys.executable, "-c", f"import netlib, numpy\n{dropped}")  # collecting one must not hang

    shutil.make_archive("photos", "zip", moved)
    command = "-X", "importtime", "-c", "from netlib.commands.main import main; main()"
    imports = run(sys.executable, *command, "predict", "small.onnx", "photos.zip", "--csv", "o.csv")
    assert "  torch\n" not in imports and "openvino_telemetry" not in imports
    rows = rows_of("o.csv")
    assert len(rows) == 89 and all(r["path"].startswith(f"photos.zip/{r['label']}/") for r in rows)


@pytest.mark.parametrize(
    ("name", "channels", "more"),
    [
        ("resnet18", 1, {"mean": (0.3,), "std": (0.2,), "fit": "crop"}),
        ("timm/test_convnext", 3, {"interpolation": "bicubic"}),
        ("timm/test_vit", 1, {"pretrained": True, "task": "multi-label", "thresholds": (0.5,) * 5}),
    ],
)
def test_the_card_s_code_gives_our_chances(name, channels, more, capsys):
    model = saved(name, channels=channels, **more)
    for _ in ("new", "again"):
        netlib("export", "model.safetensors", "--timm", "for/timm")
    scene(0, (64, 48)).save("for/timm/picture.jpg", "PNG")
    (ours,) = Predictor("model.safetensors").predict("for/timm/picture.jpg", top_k=5)
    assert chances_by_the_card("for/timm", capsys) == pytest.approx(dict(ours.top), abs=0.02)
    assert timm.create_model("local-dir:for/timm").num_classes == len(model.spec.classes)
    with pytest.raises(UserError, match="is for timm"):
        Predictor("for/timm")


@pytest.mark.parametrize(
    ("channels", "black", "white"), [(1, 0, 4095), (3, -2000, 2000), (5, 0, 0)]
)
def test_the_card_s_code_reads_deep_values_and_many_bands(channels, black, white, capsys):
    saved("timm/test_convnext", channels=channels, black=black, white=white, pretrained=True)
    netlib("export", "model.safetensors", "--timm", "timm")
    values = np.dstack([scene(0, (64, 48)), scene(1, (64, 48))])[..., :channels].squeeze()
    values = (values / 255 * (white - black) + black).astype("int16") if white else values
    kind = "rgb" if channels == 3 else "minisblack"
    tifffile.imwrite("timm/picture.tif", values, photometric=kind, planarconfig="contig")
    (ours,) = Predictor("model.safetensors").predict("timm/picture.tif", top_k=5)
    assert chances_by_the_card("timm", capsys) == pytest.approx(dict(ours.top), abs=0.02)


def test_another_export_replaces_its_own_card_but_not_an_edited_one(capsys):
    card, new = Path("timm/README.md"), Path("timm/README.new.md")
    for name in ("timm/test_vit", "timm/test_convnext"):
        saved(name)
        netlib("export", "model.safetensors", "--timm", "timm")
    ours = card.read_text()
    assert "test_convnext" in ours and not new.exists()
    for edited in (ours + "My notes", ours.replace("# test_convnext", "# Pets")):
        card.write_text(edited)
        netlib("export", "model.safetensors", "--timm", "timm")
        assert card.read_text() == edited and new.read_text() == ours
        assert f"Kept {card}" in capsys.readouterr().out


def test_a_file_damaged_at_its_start_gets_no_library_s_log(capfd):
    content = (ROOT / "tests/released/onnx/format-5.onnx").read_bytes()
    Path("head.onnx").write_bytes(bytes(byte ^ 1 for byte in content[:3]) + content[3:])
    with pytest.raises(UserError, match="damaged"):
        Predictor("head.onnx")
    assert capfd.readouterr() == ("", "")


def test_what_cannot_be_exported_or_opened_is_one_line_and_writes_nothing(tmp_path):
    saved("lenet")
    Path("mine").mkdir()
    Path("mine/README.md").write_text("Mine")
    Path("junk.onnx").write_text("preprocessing")
    Image.new("L", (9, 9)).save("a.png")
    for words, message in {
        "export model.safetensors --timm new": "timm has no lenet",
        "export model.safetensors --timm mine": "holds other data",
        "export model.safetensors --onnx a.onnx --int8": "needs the run's folder",
        "export model.safetensors": "Say what to write",
        "predict junk.onnx a.png": "damaged",
        "evaluate junk.onnx --data digits": "Only predict",
    }.items():
        with pytest.raises(UserError, match=message):
            netlib(*words.split())
    assert not {"new", "a.onnx"} & {path.name for path in tmp_path.iterdir()}
    assert Path("mine/README.md").read_text() == "Mine"


def test_several_devices_share_the_batches_and_keep_their_order():
    saved("lenet-relu")
    predictor, pictures, served = Predictor("model.safetensors"), [*map(scene, range(9))], []
    expected, (real,) = (
        [p.confidence for p in predictor.predict(pictures)],
        predictor._engine.devices,
    )
    devices = [lambda pixels, at=at: served.append(at) or real(pixels) for at in range(3)]
    predictor._engine = predictor._engine._replace(devices=devices, batch_size=2)
    assert [p.confidence for p in predictor.predict(pictures)] == pytest.approx(expected, abs=1e-5)
    assert sorted(served) == [0, 0, 1, 1, 2]
