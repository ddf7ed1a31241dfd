"""model.safetensors: weights, and the metadata that makes them enough to predict."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from netlib.models.classifier import Classifier
from netlib.models.errors import ModelError
from netlib.models.registry import blank_body
from netlib.models.spec import Spec

FORMAT_VERSION = 1
SECTIONS = {
    "architecture": ("name", "pretrained", "precision"),
    "preprocessing": ("image_size", "channels", "fit", "white", "mean", "std"),
}


def metadata_of(spec: Spec) -> dict[str, str]:
    values = {
        "format_version": FORMAT_VERSION,
        "classes": spec.classes,
        "temperature": spec.temperature,
        **{part: {key: getattr(spec, key) for key in keys} for part, keys in SECTIONS.items()},
    }
    return {key: json.dumps(value) for key, value in values.items()}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    try:
        save_file({key: value.cpu().contiguous() for key, value in tensors.items()}, path, metadata)
    except SafetensorError as error:
        raise OSError(0, str(error).rpartition("error: ")[2], str(path)) from None


def save_model(model: Classifier, path: Path) -> None:
    write_tensors(path, model.state_dict(), metadata_of(model.spec))


def load_model(path: Path) -> Classifier:
    try:
        with safe_open(path, "pt") as file:
            values = {key: json.loads(value) for key, value in (file.metadata() or {}).items()}
            if values["format_version"] > FORMAT_VERSION:
                raise ModelError(f"{path} was written by a newer netlib. Upgrade to open it.")
            stored = values["architecture"] | values["preprocessing"]
            stored |= {key: tuple(stored[key]) for key in ("mean", "std")}
            spec = Spec(
                classes=tuple(values["classes"]), temperature=values["temperature"], **stored
            )
            model = Classifier(spec, blank_body(spec))
            model.load_state_dict({key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError):
        raise ModelError(f"{path} is damaged, or is not a model that netlib wrote.") from None
    return model.eval()
