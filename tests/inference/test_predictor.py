"""Predicting and exporting give what training scored."""

import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageSequence

from netlib import Predictor
from netlib.base.errors import UserError
from netlib.models.registry import build
from netlib.models.saved import load_model, save_model
from netlib.models.spec import Spec
from tests.support import (
    NAMES,
    class_folders,
    dataset_at,
    fit,
    netlib,
    noise,
    rows_of,
    write_images,
)


def assert_reproduces_predictions(folder, model):
    expected = rows_of(folder / "predictions.csv")
    assert netlib("predict", model, *(row["path"] for row in expected), "--csv", "out.csv") == 0
    for ours, theirs in zip(rows_of("out.csv"), expected, strict=True):
        assert list(ours) == ["path", "label", "confidence"]
        assert (ours["path"], ours["label"]) == (theirs["path"], theirs["predicted"])
        assert float(ours["confidence"]) == pytest.approx(float(theirs["confidence"]), abs=1e-4)


def assert_onnx_agrees(path):
    netlib("export", path, "--onnx", "model.onnx")
    session, model = onnxruntime.InferenceSession("model.onnx"), load_model(path)
    spec = model.spec
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(spec.classes)
    for count in (1, 3):
        images = torch.rand(count, spec.channels, spec.image_size, spec.image_size)
        expected = (model(images) / spec.temperature).detach()
        np.testing.assert_allclose(
            session.run(None, {"images": images.numpy()})[0], expected, atol=1e-4
        )


def test_a_lone_model_file_reproduces_the_predictions(trained):
    assert_reproduces_predictions(
        trained, shutil.copy(trained / "model.safetensors", "lone.safetensors")
    )
    assert {row["label"] for row in rows_of(trained / "split.csv")} == {
        "$a$",
        "<b>x",
        "'=1+1",
        "猫",
    }


@pytest.mark.parametrize(
    "name", ["lenet-bn", "cnn4", "fastnet", "alexnet", "vgg16-bn", "timm/test_efficientnet"]
)
def test_onnx_agrees_for_every_family(name, tmp_path):
    model = build(Spec(name, tuple(NAMES), 64, 1, mean=(0.3,), std=(0.2,), temperature=0.5))
    model(torch.rand(4, 1, 64, 64))
    save_model(model, tmp_path / "model.safetensors")
    assert_onnx_agrees(tmp_path / "model.safetensors")


def test_the_frozen_feature_path_predicts_and_exports_as_a_whole_network(
    tmp_path, resnet18_weights
):
    photos = class_folders(tmp_path / "photos", {"a": 15, "b": 15})
    options = ["--model", "resnet18", "--weights", resnet18_weights, "--freeze", "--image-size", 32]
    fit(tmp_path / "run", "--data", photos, *options, "--epochs", 3)
    assert "<h2>Grad-CAM" in (tmp_path / "run/report.html").read_text()
    assert_reproduces_predictions(tmp_path / "run", "run")
    assert_onnx_agrees(tmp_path / "run/model.safetensors")


def test_predicting_from_python(trained):
    noise(0, tint=1).save("green.png")
    (prediction,) = Predictor(trained).predict("green.png", top_k=9)
    assert (prediction.label, len(prediction.top)) == ("<b>x", 4)
    assert sum(chance for _, chance in prediction.top) == pytest.approx(1)


def test_a_dark_deep_image_stays_dark_in_training_evaluation_and_prediction(tmp_path):
    """Judged alone, each dark image would pass for an 8-bit one as bright as the others."""
    random = np.random.default_rng(0)
    for label, level in (("dark", 200), ("bright", 3200)):
        (tmp_path / "scans" / label).mkdir(parents=True)
        for number in range(20):
            values = (level * random.uniform(0.9, 1.1, (16, 16))).astype(np.uint16)
            Image.fromarray(values).save(tmp_path / f"scans/{label}/{number}.png")
    dataset = dataset_at(tmp_path / "scans")
    means = [dataset.images.pixels[dataset.labels == label].mean() for label in (0, 1)]
    assert means == pytest.approx([3200 / 4095 * 255, 200 / 4095 * 255], abs=1)

    fit(tmp_path / "run", "--data", "scans", "--model", "lenet-relu", "--epochs", 30, "--no-report")
    assert {p.label for p in Predictor("run").predict("scans/dark")} == {"dark"}
    shutil.rmtree("scans/bright")
    netlib("evaluate", "run", "--data", "scans", "--json", "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text())["accuracy"] == 1


def test_predicting_takes_paths_bytes_images_and_arrays_alike(trained, tmp_path):
    image = noise(0, (40, 24), tint=1)
    image.save(path := tmp_path / "green.png")
    pixels = np.asarray(image)
    kinds = [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), Image.open(path)]
    kinds += [image, image.convert("RGBA"), pixels, pixels / 255, pixels.astype(int)]
    kinds += [torch.tensor(pixels).permute(2, 0, 1), torch.tensor(pixels).permute(2, 0, 1) / 255]
    predictor = Predictor(trained)
    predictions = predictor.predict(kinds)
    assert [p.label for p in predictions] == ["<b>x"] * len(kinds)
    assert [p.confidence for p in predictions] == pytest.approx(
        [predictions[0].confidence] * len(kinds), abs=1e-4
    )
    assert [p.path for p in predictions[:3]] == [str(path), str(path), ""]
    assert [len(predictor.predict(one)) for one in (image, pixels, np.stack([pixels] * 3))] == [
        1,
        1,
        3,
    ]


def test_predicting_from_memory_names_what_is_not_an_image(trained):
    predictor = Predictor(trained)
    normalised = np.random.default_rng(0).normal(size=(16, 16, 3))
    answers = predictor.predict([b"text", np.zeros(5), normalised, noise(0)])
    assert [bool(p.label) for p in answers] == [False, False, False, True]
    assert answers[0].error == "not an image" and "unnormalised" in answers[2].error
    for stranger in ([7], {"image": noise(0)}, io.StringIO()):
        with pytest.raises(UserError, match="not the type"):
            predictor.predict(stranger)


def test_predicting_and_scoring_fail_on_outputs_that_are_not_finite(trained, tmp_path):
    model = load_model(trained / "model.safetensors")
    model.head.bias.data[0] = torch.nan
    save_model(model, tmp_path / "nan.safetensors")
    write_images(tmp_path, ["a.png"])
    for words in (
        ["predict", "nan.safetensors", "a.png"],
        ["evaluate", "nan.safetensors", "--data", trained / "split.csv"],
    ):
        with pytest.raises(UserError, match="not finite"):
            netlib(*words)


def test_predicting_from_an_iterator_that_reuses_or_closes_what_it_yields(trained):
    pages = [noise(0, tint=1), noise(0, tint=2)]
    pages[0].save("pages.tif", save_all=True, append_images=pages[1:])

    def camera(frame):
        for page in pages:
            frame[:] = page
            yield frame

    def closed_after_use():
        for page in pages:
            page.save("page.png")
            with Image.open("page.png") as image:
                yield image

    frames = ImageSequence.Iterator(Image.open("pages.tif"))
    for images in (frames, camera(np.zeros((16, 16, 3), np.uint8)), closed_after_use()):
        assert [answer.label for answer in Predictor(trained).predict(images)] == ["<b>x", "=1+1"]
