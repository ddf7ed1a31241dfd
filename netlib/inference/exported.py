"""An exported model on OpenVINO, which starts and runs faster on a CPU than torch."""

import functools
import json
import math
import sys
import threading
from importlib.util import find_spec
from itertools import cycle
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from netlib.base.errors import UserError, damaged, refuse_newer
from netlib.base.parallel import chosen_threads
from netlib.data.decode import Shape
from netlib.inference.engine import Engine
from netlib.tasks.answers import not_finite

FORMAT_VERSION = 5  # of an ONNX file's metadata
FIRST_WITH_CHECKSUM, CHECKSUM_DIGITS = 5, 32  # which end the file, and cover all before them
BATCH_PIXELS = 2**21
CONVERTER = "openvino.tools.ovc"


def checksum(content: bytes | mmap) -> bytes:
    return xxhash.xxh3_128_hexdigest(memoryview(content)[:-CHECKSUM_DIGITS]).encode()


def exported_engine(path: Path) -> Engine:
    openvino = _openvino()
    with path.open("rb"):  # which names a refusal rightly
        core = openvino.Core()
    try:
        model = _read_graph(openvino, path)
        described = model.get_rt_info(["framework"]).astype(dict)
        stored = {key: value.astype(str) for key, value in described.items()}
        refuse_newer(path, version := int(stored["format_version"]), FORMAT_VERSION)
        if version >= FIRST_WITH_CHECKSUM or "checksum" in stored:
            _check_unchanged(path)
        classes, facts = json.loads(stored["classes"]), json.loads(stored["preprocessing"])
        thresholds = json.loads(stored.get("thresholds", "[]"))
        named = {
            k: facts[k]
            for k in ("channels", "fit", "white", "interpolation", "black")
            if k in facts
        }
        shape = Shape(facts["image_size"], **named, decoding=facts.get("decoding", "rough"))
    except (RuntimeError, LookupError, ValueError, TypeError):
        raise damaged(path, "model") from None

    model.reshape([1, shape.channels, shape.size, shape.size])  # which settles its resizing
    steps = openvino.preprocess.PrePostProcessor(model)
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
    threads = chosen_threads()
    options: dict[str, Any] = {"INFERENCE_NUM_THREADS": threads}
    options |= {"ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    if stored.get("precision") != "bf16":  # else it takes bf16 where that is native
        options["INFERENCE_PRECISION_HINT"] = openvino.Type.f32
    model, turn = steps.build(), threading.Lock()

    @functools.cache
    def requests_for(streams: int) -> list[Any]:
        compiled = core.compile_model(model, "CPU", options | {"NUM_STREAMS": streams})
        return [compiled.create_infer_request() for _ in range(2 * streams)]

    def logits(pixels: np.ndarray) -> np.ndarray:
        with turn:
            # A lone image gets every core. Of many, each gets one, and none waits for another.
            found = _in_turns(requests_for(threads if len(pixels) > 1 else 1), pixels)
        if not np.isfinite(found).all():
            raise not_finite("")
        return found

    size = math.ceil(BATCH_PIXELS / shape.size**2)
    return Engine(classes, stored.get("task", ""), thresholds, shape, size, threads, [logits])


def _read_graph(openvino: Any, path: Path) -> Any:
    """As ONNX only: left to guess, OpenVINO tries a damaged file as other formats, noisily."""
    reader = openvino.frontend.FrontEndManager().load_by_framework("onnx")
    try:
        return reader.convert(reader.load(path))
    except Exception:  # its failures share no other base
        raise damaged(path, "model") from None


def _check_unchanged(path: Path) -> None:
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        if checksum(content) != content[-CHECKSUM_DIGITS:]:
            raise UserError(f"{path} is damaged, or was changed after its export. Export it again.")


def _in_turns(requests: list[Any], pixels: np.ndarray) -> np.ndarray:
    """Not by OpenVINO's queue: with a Python callback, it can deadlock when it is collected."""
    found = []
    try:
        for row, request in zip(range(len(pixels) + len(requests)), cycle(requests)):
            if row >= len(requests):
                request.wait()
                found.append(request.get_output_tensor().data[0].copy())
            if row < len(pixels):
                request.start_async(pixels[row : row + 1])
    finally:
        for request in requests[: len(pixels)]:
            request.wait()  # after an interrupt, a busy one would refuse the next call
    return np.array(found)


def _openvino() -> Any:
    if not find_spec("openvino"):
        raise UserError("Predicting from an ONNX file needs an extra: pip install '.[onnx]'")
    # Left to itself, it imports its converter, which reports each start to its maker.
    if keeping_out := CONVERTER not in sys.modules:
        sys.modules[CONVERTER] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if keeping_out:
            del sys.modules[CONVERTER]
    return openvino
