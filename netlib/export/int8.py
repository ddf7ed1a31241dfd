"""The graph with 8-bit weights and activations, and what that costs and gains."""

import contextlib
import io
import logging
import time
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from netlib.base.errors import UserError
from netlib.base.observer import SILENT
from netlib.data.dataset import label_rows
from netlib.data.decode import Shape, decode_all
from netlib.data.feed import as_input
from netlib.export.onnx import onnxruntime, with_checksum
from netlib.export.samples import RunImages
from netlib.inference.exported import exported_engine
from netlib.inference.trained import task_of
from netlib.models.spec import Spec

CALIBRATED, CALIBRATED_AT_ONCE, MOST_VALIDATED = 128, 4, 5000
PRODUCTS = ("Conv", "MatMul", "Gemm")


class Trial(NamedTuple):
    score: float  # on validation: the accuracy, or the mAP
    speed: float  # images a second, without decoding
    labels: Sequence[str]


def write_int8(original: bytes, images: RunImages, shape: Shape, path: Path) -> None:
    onnxruntime()
    import onnx
    from onnxruntime import quantization

    graph = onnx.load_from_string(original)
    graph.metadata_props.pop()  # the original's checksum
    rows = images.sample("train", CALIBRATED)
    inputs = (
        {"images": as_input(torch.from_numpy(pixels)).contiguous().numpy()}
        for _, pixels in _decoded(images, rows, shape, CALIBRATED_AT_ONCE)
    )
    logging.disable(logging.WARNING)  # it advises steps that the exporter has taken already
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            quantization.quantize_static(
                graph,
                path,
                SimpleNamespace(get_next=lambda: next(inputs, None)),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                op_types_to_quantize=PRODUCTS,
                nodes_to_quantize=_worth_quantising(graph),
                extra_options={
                    "OpTypesToExcludeOutputQuantization": PRODUCTS,
                    "QuantizeBias": False,
                    "CalibMovingAverage": True,
                    "CalibMovingAverageConstant": 0.1,
                },
            )
    finally:
        logging.disable(logging.NOTSET)
    path.write_bytes(with_checksum(path.read_bytes()))


def _worth_quantising(graph: Any) -> list[str]:
    """Products with stored weights. The first layer and depthwise ones are small, and touchy."""
    weights = {tensor.name: tensor.dims for tensor in graph.graph.initializer}
    products = [n for n in graph.graph.node if n.op_type in PRODUCTS and n.input[1] in weights]
    return [node.name for node in products[1:] if weights[node.input[1]][1:2] != [1]]


def trial(path: Path, images: RunImages, spec: Spec) -> Trial:
    """As `predict` would run the file."""
    engine, rows = exported_engine(path), images.sample("val", MOST_VALIDATED)
    scored, logits, seconds = list[int](), [], 0.0
    for part, pixels in _decoded(images, rows, engine.shape, engine.batch_size):
        if not scored:
            engine.devices[0](pixels)  # its first call also prepares the kernels
        began = time.perf_counter()
        logits.append(engine.devices[0](pixels))
        seconds += time.perf_counter() - began
        scored += part
    labels = label_rows(images.index, np.array(scored), spec.classes, SILENT)[0][scored]
    task = task_of(spec)
    joined = torch.from_numpy(np.concatenate(logits))
    score = task.scores(joined, labels)[task.measure]
    return Trial(score, len(scored) / seconds, task.answers(joined)[0])


def _decoded(
    images: RunImages, rows: Sequence[int], shape: Shape, size: int
) -> Iterator[tuple[list[int], np.ndarray]]:
    for part in map(list, batched(rows, size)):
        chunk = decode_all(images.pictures(part), shape)
        for row, why in chunk.unreadable.items():
            raise UserError(f"{images.index.path(part[row])} has changed since the run: {why}")
        yield part, chunk.pixels
