"""The resize and the scorer's module as one ONNX graph, and a session that runs it."""

import contextlib
import io
import json
import logging
import os
import warnings
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from netlib.base.errors import UserError
from netlib.export.resizing import Resizing
from netlib.inference.exported import CHECKSUM_DIGITS, FORMAT_VERSION, checksum
from netlib.inference.scorer import Calibrated
from netlib.inference.trained import shape_of
from netlib.models.classifier import Classifier
from netlib.models.saved import metadata_of


def onnxruntime() -> Any:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime", "openvino"))):
        raise UserError("ONNX export needs an extra: pip install '.[onnx]'")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its maker
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    return onnxruntime


def onnx_graph(model: Classifier) -> Any:
    spec, plain = model.spec, model.folded(torch.float32)
    if plain.channels_last:
        plain.to(memory_format=torch.contiguous_format)
    scoring = Calibrated(plain, spec.temperature, spec.views)
    module = nn.Sequential(Resizing(shape_of(spec)), scoring).eval()
    images = torch.zeros(2, spec.channels, 2 * spec.image_size + 3, 2 * spec.image_size + 5)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        # On a failure, the exporter prints the graph as far as it got.
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = _for_any_size(module, images)
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise UserError(f"{spec.name} cannot be written as ONNX: {cause}") from None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    described, graph = metadata_of(spec), program.model.graph
    graph.inputs[0].shape = type(graph.inputs[0].shape)(["batch", spec.channels, "height", "width"])
    program.model.metadata_props.update(
        {key: described[key] for key in ("classes", "preprocessing")},
        format_version=str(FORMAT_VERSION),
        task=spec.task,
        thresholds=json.dumps(spec.thresholds),
        precision=spec.precision,
    )
    return program.model_proto


def with_checksum(content: bytes) -> bytes:
    """Protobuf merges messages that follow each other, so the file can end in its own sum."""
    import onnx

    last = onnx.ModelProto()
    last.metadata_props.add(key="checksum", value="0" * CHECKSUM_DIGITS)
    content += last.SerializeToString()
    return content[:-CHECKSUM_DIGITS] + checksum(content)


def _for_any_size(module: nn.Module, images: torch.Tensor) -> Any:
    names = {0: "batch", 2: "height", 3: "width"}
    convert = partial(
        torch.onnx.export,
        args=(images,),
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=(names,),
        dynamo=True,
        verbose=False,
    )
    with contextlib.suppress(RuntimeError):
        program: Any = convert(module)
        if not isinstance(program.model.graph.inputs[0].shape[0], int):
            return program
    # The quick trace takes len(images) for a constant. The strict one follows it, or raises.
    shapes = (dict.fromkeys(names, torch.export.Dim.DYNAMIC),)
    return convert(torch.export.export(module, (images,), dynamic_shapes=shapes, strict=True))
