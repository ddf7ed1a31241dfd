"""The `netlib` command's options. A subcommand's module is imported only when it runs."""

import argparse
import importlib
from collections.abc import Sequence
from functools import partial
from mmap import ACCESS_READ, mmap
from pathlib import Path

from netlib.base.errors import UserError
from netlib.base.parallel import chosen_threads
from netlib.base.run_files import IDENTITY, OUTPUTS
from netlib.config.options import Parser, add_option, with_hyphens
from netlib.data.sources.reading import READING_OPTIONS
from netlib.runtime.process import run_command, tune_process


def _parser() -> Parser:
    parser = Parser(
        prog="netlib",
        description="Use trained models, and audit data. To train: netlib-train --help",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str, *shared: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        for option in shared:
            add_option(added, option, default="")
        return added

    predict = command("predict", "label images")
    _take_model(predict, "a run folder, a model.safetensors or an exported .onnx")
    predict.add_argument("images", nargs="+", metavar="IMAGES", help="files, folders or archives")
    predict.add_argument(
        "--csv",
        type=partial(_output, mark=b"path,label,confidence"),
        metavar="FILE",
        help="write path,label,confidence",
    )
    predict.add_argument("--top-k", type=int, default=1, metavar="K", help="labels per image")

    evaluate = command(
        "evaluate", "score a model on labelled images", "data_dir", "cache_dir", *READING_OPTIONS
    )
    _take_model(evaluate)
    evaluate.add_argument(
        "--data", required=True, help="as for training; only its test split if it has one"
    )
    evaluate.add_argument(
        "--json",
        type=partial(_output, mark=b'"accuracy"'),
        metavar="FILE",
        help="write every score",
    )

    audit = command(
        "audit",
        "find wrong labels, copies and other flaws in labelled images",
        *("data_dir", "cache_dir", "effort", *READING_OPTIONS),
    )
    audit.add_argument("data", metavar="DATA", help="as --data for training")
    audit.add_argument("--out", type=Path, required=True, metavar="DIR", help="for its three files")

    export = command("export", "write a model as ONNX, or as a folder for timm")
    _take_model(export)
    export.add_argument(
        "--onnx",
        type=partial(_output, mark=b"preprocessing"),
        metavar="FILE",
        help="takes any size",
    )
    export.add_argument("--timm", type=Path, metavar="DIR", help="also ready for `hf upload`")
    export.add_argument("--int8", action="store_true", help="calibrated on the run's images")
    export.add_argument(
        "--accept-loss", action="store_true", help="even if int8 loses over a point"
    )
    export.add_argument("--data", default="", help="where the run's images are, if they have moved")

    compare = command("compare", "show finished runs side by side")
    compare.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    compare.add_argument(
        "--plot",
        type=partial(_output, mark=b"Matplotlib"),
        default="compare.svg",
        metavar="FILE",
        help="svg, png or pdf",
    )

    cache = command(
        "cache",
        "show or clear indexes, decoded images, features and unpacked archives",
        "cache_dir",
    )
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    return parser


def _take_model(
    command: argparse.ArgumentParser, help: str = "a run folder or a model.safetensors"
) -> None:
    command.add_argument("run", metavar="RUN", help=help)
    command.add_argument(
        "--model",
        metavar="MODULE:FUNCTION",
        help="for your own network, the function that makes it",
    )


def _output(text: str, mark: bytes) -> Path:
    """A file to write, checked now so that a typing mistake costs neither time nor the user's data.

    It may replace only an earlier output of its kind, which holds `mark`.
    """
    path = Path(text).expanduser()
    path = path.resolve() if path.is_symlink() else path
    if not path.absolute().parent.is_dir() or (path.exists() and not path.is_file()):
        raise argparse.ArgumentTypeError(f"{text} must be a file in a folder that exists")
    if path.name in (*OUTPUTS, IDENTITY) and path.with_name(IDENTITY).exists():
        raise argparse.ArgumentTypeError(f"{text} belongs to its run; choose another name")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            if content.find(mark) < 0:
                raise argparse.ArgumentTypeError(f"{text} holds other data; choose another name")
    return path


def dispatch(arguments: Sequence[str]) -> int:
    if list(arguments[:1]) == ["train"]:
        raise UserError("To train, run netlib-train with the same options.")
    options = _parser().parse_args([with_hyphens(word) for word in arguments])
    tune_process(chosen_threads())
    module = importlib.import_module(f"netlib.commands.{options.command}")
    return int(module.run(options))


def main() -> None:
    run_command(dispatch)
