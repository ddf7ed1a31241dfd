"""netlib export: the model for use without netlib."""

import tempfile
from argparse import Namespace
from pathlib import Path

from netlib.base.errors import UserError
from netlib.base.files import atomic
from netlib.export.agreement import onnx_agreement, same_labels
from netlib.export.int8 import Trial, trial, write_int8
from netlib.export.onnx import onnx_graph, onnxruntime, with_checksum
from netlib.export.samples import RunImages, run_images
from netlib.inference.trained import open_model, shape_of, task_of
from netlib.models.spec import Spec
from netlib.runtime.terminal import Terminal, table
from netlib.tasks.intervals import wilson_interval

MOST_LOSS = 0.01
PRECISION_SLACK = 0.01  # the run may have scored in bf16, or on compressed images


def run(options: Namespace) -> int:
    _check(options)
    model, terminal = open_model(options.run, options.model), Terminal()
    if options.onnx:
        onnxruntime()
    folder = Path(options.run).expanduser()
    images = run_images(folder, options.data, terminal.notice) if options.int8 else None
    if options.timm:
        from netlib.export.timm_folder import write_timm_folder

        terminal.say(*write_timm_folder(model, options.timm.expanduser()), f"Wrote {options.timm}")
    if options.onnx:
        content = with_checksum(onnx_graph(model).SerializeToString())
        terminal.say(onnx_agreement(model, content, "the original's" if images else "its"))
        if images:
            content = _as_int8(content, images, model.spec, options.accept_loss, terminal)
        with atomic(options.onnx) as scratch:
            scratch.write_bytes(content)
        terminal.say(f"Wrote {options.onnx}")
    return 0


def _check(options: Namespace) -> None:
    if not (options.onnx or options.timm):
        raise UserError("Say what to write: --onnx FILE or --timm DIR.")
    if options.onnx and options.onnx.suffix.lower() != ".onnx":
        raise UserError(
            f"--onnx names the file to write, and {options.onnx} does not end in .onnx."
        )
    if options.int8 and not options.onnx:
        raise UserError("--int8 needs --onnx FILE.")
    if (options.data or options.accept_loss) and not options.int8:
        raise UserError("--data and --accept-loss are for --int8.")


def _as_int8(
    original: bytes, images: RunImages, spec: Spec, lenient: bool, terminal: Terminal
) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        files = {name: Path(scratch, f"{name}.onnx") for name in ("original", "int8")}
        files["original"].write_bytes(original)
        before = trial(files["original"], images, spec)
        if not lenient:
            _check_same_images(before, images, spec)
        write_int8(original, images, shape_of(spec), files["int8"])
        after, count = trial(files["int8"], images, spec), len(before.labels)
        same = same_labels(before.labels, after.labels)
        terminal.say(f"int8 gives {same:,} of {count:,} validation images the original's label.")
        rows = [
            (
                name,
                f"{file.stat().st_size / 1e6:.1f} MB",
                f"{tried.score:.2%}",
                f"{tried.speed:,.0f}",
            )
            for (name, file), tried in zip(files.items(), (before, after), strict=True)
        ]
        scored = f"Val {task_of(spec).title}, {count:,} images"
        terminal.say(*table(("Model", "Size", scored, "Images/s"), rows))
        if (loss := round(before.score - after.score, 6)) > MOST_LOSS and not lenient:
            raise UserError(
                f"int8 loses {100 * loss:.1f} points, so nothing is written. "
                "--accept-loss writes it all the same."
            )
        return files["int8"].read_bytes()


def _check_same_images(original: Trial, images: RunImages, spec: Spec) -> None:
    """On images that the model gets wrong anyway, int8 would seem to lose nothing."""
    recorded, count = images.result[f"val_{task_of(spec).measure}"], len(original.labels)
    if original.score < wilson_interval(recorded * count, count)[0] - PRECISION_SLACK:
        raise UserError(
            f"The images in {images.index.root} are not the run's: the model scores "
            f"{original.score:.2%} on them, and scored {recorded:.2%}. --data says where they are."
        )
