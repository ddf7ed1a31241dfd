"""netlib export: the model as one ONNX file."""

import logging
import warnings
from argparse import Namespace
from importlib.util import find_spec

import torch

from data.errors import UserError
from data.files import atomic
from netlib.models.saved import metadata_of
from netlib.predict import open_model


def run(options: Namespace) -> int:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("ONNX export needs an extra: pip install '.[onnx]'")
    if options.onnx.suffix.lower() != ".onnx":
        raise UserError(
            f"--onnx names the file to write, and {options.onnx} does not end in .onnx."
        )
    model = open_model(options.run).folded(torch.float32)
    model.to(memory_format=torch.contiguous_format)
    spec = model.spec
    for parameter in model.head.parameters():
        parameter.div_(spec.temperature)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            (torch.zeros(2, spec.channels, spec.image_size, spec.image_size),),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    described = metadata_of(spec)
    program.model.metadata_props.update(
        {key: described[key] for key in ("format_version", "classes", "preprocessing")}
    )
    with atomic(options.onnx) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
    print(f"Wrote {options.onnx}")
    return 0
