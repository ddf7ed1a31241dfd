"""Predicting from flipped views."""

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn

import netlib
from netlib.models.registry import build
from netlib.models.saved import save_model
from netlib.models.spec import Spec
from tests import support


class LeftEye(nn.Module):
    """Sees only the left half, so a mirrored view shows it the rest."""

    def __init__(self, num_classes, in_chans):
        super().__init__()
        self.out = nn.Linear(1, num_classes)
        self.out.weight.data, self.out.bias.data = torch.tensor([[-1.0], [1.0]]), torch.zeros(2)

    def forward(self, images):
        return self.out(images[..., :4].mean((1, 2, 3))[:, None])


def halves(root, levels):
    """Images whose left and right halves are noisy readings of the class's two `levels`."""
    random = np.random.default_rng(0)
    for label, means in enumerate(levels):
        (root / str(label)).mkdir(parents=True)
        for number in range(150):
            pixels = random.normal(means, 20).repeat(4) + random.normal(0, 3, (8, 8))
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(
                root / f"{label}/{number}.png"
            )
    return root


@pytest.mark.parametrize(
    ("levels", "views"),
    [([(110, 110), (146, 146)], 2), ([(110, 146), (146, 110)], 1)],
    ids=["a mirror keeps the class", "a mirror swaps it"],
)
def test_views_are_kept_only_where_validation_gains_and_then_used_everywhere(
    levels, views, tmp_path
):
    options = {"data": halves(tmp_path / "halves", levels), "val_fraction": 0.6, "report": False}
    result = netlib.fit(model=LeftEye, views=2, lr=0, epochs=1, image_size=8, **options)
    plain = support.history_of(result.folder)[-2]["val/accuracy"]
    assert (result.views, result.val_accuracy > plain) == (views, views > 1)
    rows = support.rows_of(result.folder / "predictions.csv")
    answers = result.predictor().predict(row["path"] for row in rows)
    expected = [float(row["confidence"]) for row in rows]
    assert [answer.confidence for answer in answers] == pytest.approx(expected, abs=1e-4)
    image = Image.open(rows[0]["path"])
    one, other = result.predictor().predict([image, np.array(image)[:, ::-1]])
    assert (one.confidence == pytest.approx(other.confidence)) == (views > 1)


def test_the_onnx_file_averages_the_views(tmp_path):
    model = build(Spec("lenet-relu", ("a", "b", "c"), 12, 3, temperature=0.01, views=8)).eval()
    save_model(model, tmp_path / "model.safetensors")
    support.netlib("export", "model.safetensors", "--onnx", "model.onnx")
    images = torch.rand(3, 3, 12, 12)
    turns = [side.rot90(turn, (2, 3)) for side in (images, images.flip(3)) for turn in range(4)]
    expected = torch.stack([model(turned) for turned in turns]).mean(0).detach() / 0.01
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images.numpy()})
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    assert not np.allclose(logits, model(images).detach() / 0.01, atol=1e-2)
