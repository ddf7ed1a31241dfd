"""An exported graph beside the model that it came from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from netlib.base.errors import UserError
from netlib.data.decode import decode_all
from netlib.data.feed import as_input
from netlib.export.onnx import onnxruntime
from netlib.export.samples import made_up
from netlib.inference.scorer import Calibrated
from netlib.inference.trained import shape_of, task_of
from netlib.models.classifier import Classifier

PICTURES = 12
MOST_GAP = 0.01  # of the largest logit, on the same pixels


def checked_inputs(model: Classifier) -> tuple[list[np.ndarray], torch.Tensor]:
    """Made-up pictures, and what netlib's own decoder makes of them."""
    shape = shape_of(model.spec)
    pictures = made_up(PICTURES, shape.channels, shape.size)
    plain = replace(shape, black=0.0, white=0.0)
    return pictures, as_input(torch.from_numpy(decode_all(pictures, plain).pixels)).contiguous()


def logit_gap(ours: np.ndarray, theirs: np.ndarray, what: str) -> float:
    gap = float(np.abs(ours - theirs).max()) if ours.shape == theirs.shape else np.inf
    if not gap <= MOST_GAP * max(1, np.abs(ours).max()):
        raise UserError(
            f"{what} gives other logits than the model, by {gap:.2g}, so it is not written."
        )
    return gap


def same_labels(ours: Sequence[str], theirs: Sequence[str]) -> int:
    return sum(one == other for one, other in zip(ours, theirs, strict=True))


def onnx_agreement(model: Classifier, content: bytes, whose: str) -> str:
    spec, session = model.spec, onnxruntime().InferenceSession(content)
    pictures, squares = checked_inputs(model)

    def exported(images: torch.Tensor) -> np.ndarray:
        return np.asarray(session.run(None, {"images": images.contiguous().numpy()})[0])

    with torch.no_grad():
        ours = Calibrated(model, spec.temperature, spec.views).eval()(squares)
    gap = logit_gap(ours.numpy(), exported(squares), "The ONNX graph")
    whole = np.concatenate([exported(as_input(torch.from_numpy(p[None]))) for p in pictures])
    labels = (task_of(spec).answers(logits)[0] for logits in (ours, torch.from_numpy(whole)))
    same = same_labels(*labels)
    return (
        f"On ONNX Runtime, {whose} logits are within {gap:.1g} of the model's. With its own "
        f"resize, {same} of {len(pictures)} generated pictures of mixed sizes get the same label."
    )
