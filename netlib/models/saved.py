"""model.safetensors: weights, and the metadata that makes them enough to predict."""

import base64
import contextlib
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from netlib.base.errors import UserError, damaged
from netlib.models.classifier import Classifier
from netlib.models.own import NetworkFunction, is_own, own_body
from netlib.models.registry import blank_body
from netlib.models.spec import Spec
from netlib.models.tensor_file import DAMAGE, is_ours, read_tensors, write_tensors

FORMAT_VERSION = 3
MOST_MARKS = 8_000_000  # safetensors allows 100 MB of metadata
SECTIONS = {
    "architecture": ("name", "task", "pretrained", "precision", "views", "thresholds"),
    "preprocessing": tuple(
        "image_size channels fit interpolation decoding black white mean std".split()
    ),
}


def metadata_of(spec: Spec) -> dict[str, str]:
    values = {
        "format_version": FORMAT_VERSION,
        "classes": spec.classes,
        "temperature": spec.temperature,
        **{part: {key: getattr(spec, key) for key in keys} for part, keys in SECTIONS.items()},
    }
    return {key: json.dumps(value) for key, value in values.items()}


def save_model(model: Classifier, path: Path, trained_on: np.ndarray | None = None) -> None:
    """`trained_on` are the marks of the training images, which a later run must not score."""
    metadata = metadata_of(model.spec)
    if trained_on is not None and len(trained_on) <= MOST_MARKS:
        marks = base64.b64encode(trained_on.astype("<u8").tobytes())
        metadata["trained_on"] = json.dumps(marks.decode())
    write_tensors(path, model.state_dict(), metadata)


class SavedModel(NamedTuple):
    spec: Spec
    tensors: dict[str, Tensor]
    trained_on: np.ndarray | None


def read_model(path: Path) -> SavedModel:
    """What an earlier format does not state takes `Spec`'s default."""
    try:
        tensors, metadata = read_tensors(path, FORMAT_VERSION)
        values = {key: json.loads(value) for key, value in metadata.items()}
        stored = values["architecture"] | values["preprocessing"]
        stored |= {key: tuple(value) for key, value in stored.items() if isinstance(value, list)}
        spec = Spec(classes=tuple(values["classes"]), temperature=values["temperature"], **stored)
        marks = values.get("trained_on")
        trained_on = None if marks is None else np.frombuffer(base64.b64decode(marks), "<u8")
    except DAMAGE:
        if path.suffix != ".safetensors":
            raise UserError(
                f"{path} is damaged, or is no run's model. An export's name must end in .onnx."
            ) from None
        with contextlib.suppress(*DAMAGE):
            if path.with_name("config.json").exists() and not is_ours(path):
                raise UserError(f"{path} is for timm. Name the run that it came from.") from None
        raise damaged(path, "model") from None
    return SavedModel(spec, tensors, trained_on)


def load_model(path: Path, function: NetworkFunction | None = None) -> Classifier:
    """`function` makes the user's own network. The file names it, but is not trusted to."""
    spec, tensors, _ = read_model(path)
    if is_own(spec.name) and function is None:
        raise UserError(
            f"{path} holds the weights of your own network, {spec.name}. Name its function "
            "again: --model package.module:function, or model=function from Python."
        )
    if function and not is_own(spec.name):
        raise UserError(f"{path} holds a {spec.name}, which needs no --model.")
    try:
        model = Classifier(spec, own_body(spec, function) if function else blank_body(spec))
        model.load_state_dict(tensors)
    except (*DAMAGE, RuntimeError) as error:
        if function is None:
            raise damaged(path, "model") from None
        cause = " ".join(str(error).split()).partition(": ")[2][:200]
        raise UserError(f"{path} holds another network than this function makes: {cause}") from None
    return model.eval()
