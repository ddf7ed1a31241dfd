"""A folder that timm opens by itself, and that the Hugging Face Hub takes as it is."""

import tempfile
from pathlib import Path
from typing import Any

import timm
import torch

from netlib.base.errors import UserError
from netlib.base.files import atomic, digest, make_folder
from netlib.data.decode import VIEWED
from netlib.export.agreement import checked_inputs, logit_gap
from netlib.models.classifier import Classifier
from netlib.models.spec import Spec
from netlib.models.standard import timm_input
from netlib.tasks.answers import MULTI_LABEL

NEW_CARD = "README.new.md"
RESNETS = ("resnet18", "resnet50")  # timm's have torchvision's layers and keys
CROP_MODES = {"stretch": "squash", "crop": "center", "pad": "border"}
CARD = """---
library_name: timm
pipeline_tag: image-classification
tags: [timm, image-classification, netlib]
---

# {name} for {count} classes

Trained with netlib. `config.json` holds the class names, in order, as `label_names`.

```python
import timm
{imports}

model = timm.create_model("local-dir:.", pretrained=True).eval()  # or hf-hub:OWNER/NAME
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
{opening}
chances = model(prepare(picture)[None]).{chances}
print(dict(zip(model.pretrained_cfg["label_names"], chances[0].tolist())))
```

The logits are calibrated on the run's validation images.
{notes}"""
BY_VALUE = """\
values = torch.tensor(imagecodecs.imread("picture.tif").astype("float32"))  # bands last
values = (torch.atleast_3d(values).permute(2, 0, 1) - {black:g}) / {span:g}
picture = values.clamp(0, 1).expand({channels}, -1, -1)"""
MARK, SIGNATURE = "Trained with netlib.", b"\n<!-- as exported: "


def write_timm_folder(model: Classifier, folder: Path) -> list[str]:
    """Gives what the user should know of it."""
    spec, card = model.spec, folder / "README.md"
    taken = [path for path in folder.glob("*") if not path.name.startswith(".")]
    if folder.is_file() or (taken and not (card.is_file() and MARK.encode() in card.read_bytes())):
        raise UserError(f"--timm {folder} holds other data. Choose a new or empty folder.")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _save(model, scratch)
            reopened = timm.create_model(f"local-dir:{scratch}", pretrained=True).eval()
        except (RuntimeError, AttributeError, AssertionError) as error:
            cause = " ".join(str(error).split())[:200]
            raise UserError(f"timm cannot hold this {spec.name}: {cause}. Use --onnx.") from None
        with torch.no_grad():
            images = checked_inputs(model)[1]
            ours, theirs = model(images) / spec.temperature, reopened(model.normalise(images))
        gap = logit_gap(ours.numpy(), theirs.numpy(), "The folder for timm")
        make_folder(folder)
        edited = card.exists() and _edited(card.read_bytes())
        # The card goes first, so that a broken export can be repeated.
        files = {NEW_CARD if edited else card.name: _signed(_card(spec).encode())}
        files |= {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
        for name, content in files.items():
            with atomic(folder / name) as partial:
                partial.write_bytes(content)
    kept = [f"Kept {card}, which may hold your edits. The new card is {NEW_CARD}."] * edited
    return [
        f"Opened by timm, its logits are within {gap:.1g} of the model's.",
        *_notes(spec),
        *kept,
    ]


def _signed(card: bytes) -> bytes:
    return card + SIGNATURE + f"{digest(card)} -->\n".encode()


def _edited(card: bytes) -> bool:
    return card != _signed(card.rpartition(SIGNATURE)[0])


def _save(model: Classifier, folder: str) -> None:
    spec, name = model.spec, model.spec.name.removeprefix("timm/")
    if name == spec.name and name not in RESNETS:
        raise UserError(
            f"timm has no {name}: --timm takes {', '.join(RESNETS)} and timm/ models. Use --onnx."
        )
    network: Any = timm.create_model(name, num_classes=len(spec.classes), **timm_input(spec))
    head, state = network.get_classifier(), network.state_dict()
    network.load_state_dict(state | model.backbone.state_dict())
    for layer in head if isinstance(head, tuple) else [head]:  # a distilled model averages two
        for kind, values in model.head.state_dict().items():
            state = getattr(layer, kind).data
            state.copy_(values.view(state.shape) / spec.temperature)
    normalise = model.normalise
    data = {
        "input_size": (spec.network_channels, spec.image_size, spec.image_size),
        "crop_pct": 1.0,
    }
    data |= {"interpolation": spec.interpolation, "crop_mode": CROP_MODES[spec.fit]}
    data |= {"mean": normalise.mean.flatten().tolist(), "std": normalise.std.flatten().tolist()}
    described: dict[str, Any] = {"label_names": list(spec.classes)}
    if spec.task == MULTI_LABEL:
        described["thresholds"] = spec.thresholds
    timm.models.save_for_hf(network, folder, described, safe_serialization=True, data_config=data)


def _notes(spec: Spec) -> list[str]:
    notes = {
        f"netlib averages the logits of {spec.views} flipped views; timm gives the plain one's.": (
            spec.views > 1
        ),
        "netlib pads with black, and timm's transform with the mean colour.": spec.fit == "pad",
        "An image has each class whose chance is above its entry of `thresholds` in config.json.": (
            spec.task == MULTI_LABEL
        ),
    }
    return [note for note, applies in notes.items() if applies]


def _card(spec: Spec) -> str:
    modes = ["L"] * (spec.channels == 1) + ["RGB"] * (spec.network_channels == 3)
    opening = 'picture = Image.open("picture.jpg")' + "".join(f'.convert("{m}")' for m in modes)
    if beyond_pillow := spec.white > 0 or spec.channels not in VIEWED:
        span = spec.white - spec.black or 255
        opening = BY_VALUE.format(black=spec.black, span=span, channels=spec.network_channels)
    return CARD.format(
        name=spec.name.removeprefix("timm/"),
        count=len(spec.classes),
        imports="import imagecodecs\nimport torch" if beyond_pillow else "from PIL import Image",
        opening=opening,
        chances="sigmoid()" if spec.task == MULTI_LABEL else "softmax(1)",
        notes="".join(f"{note}\n" for note in _notes(spec)),
    )
