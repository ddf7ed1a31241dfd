"""The scorer's module as one ONNX file."""

import contextlib
import io
import json
import logging
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from netlib.base.errors import UserError
from netlib.base.files import atomic
from netlib.inference.scorer import Calibrated
from netlib.models.classifier import Classifier
from netlib.models.saved import metadata_of


def write_onnx(model: Classifier, path: Path) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("ONNX export needs an extra: pip install '.[onnx]'")
    spec, plain = model.spec, model.folded(torch.float32)
    if plain.channels_last:
        plain.to(memory_format=torch.contiguous_format)
    module = Calibrated(plain, spec.temperature, spec.views).eval()
    images = torch.zeros(2, spec.channels, spec.image_size, spec.image_size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        # On a failure, the exporter prints the graph as far as it got.
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = _for_any_batch(module, images)
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise UserError(f"{spec.name} cannot be written as ONNX: {cause}") from None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    described = metadata_of(spec)
    program.model.metadata_props.update(
        {key: described[key] for key in ("format_version", "classes", "preprocessing")}
    )
    program.model.metadata_props.update(task=spec.task, thresholds=json.dumps(spec.thresholds))
    with atomic(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())


def _for_any_batch(module: Calibrated, images: torch.Tensor) -> Any:
    shapes = ({0: torch.export.Dim("batch")},)
    convert = partial(
        torch.onnx.export,
        args=(images,),
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=shapes,
        dynamo=True,
        verbose=False,
    )
    program: Any = convert(module)
    if isinstance(program.model.graph.inputs[0].shape[0], int):
        # The quick trace takes len(images) for a constant. The strict one follows it, or raises.
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        return convert(torch.export.export(module, (images,), dynamic_shapes=shapes, strict=True))
    return program
