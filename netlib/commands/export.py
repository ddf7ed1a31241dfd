"""netlib export: the model for use without netlib."""

from argparse import Namespace

from netlib.base.errors import UserError
from netlib.inference.onnx import write_onnx
from netlib.inference.trained import open_model


def run(options: Namespace) -> int:
    if options.onnx.suffix.lower() != ".onnx":
        raise UserError(
            f"--onnx names the file to write, and {options.onnx} does not end in .onnx."
        )
    write_onnx(open_model(options.run, options.model), options.onnx)
    print(f"Wrote {options.onnx}")
    return 0
