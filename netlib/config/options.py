"""The options that the user set: on the command line or as keywords, over a YAML file."""

import argparse
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, get_args

from netlib.base.errors import UserError, nearest_hint
from netlib.config.settings import FIELDS, LISTS, Given, flag, section
from netlib.config.stored import read_config
from netlib.config.values import converted
from netlib.data.sources.reading import IN_MEMORY

DESCRIPTION = """Train an image classifier:
  accelerate launch train.py --model resnet50 --data coil20
Options that you leave unset come from the recipe."""
OF_THE_START = ("pretrained", "inherit", "probe", "head_start")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")


@dataclass(frozen=True)
class Options:
    given: Given
    typed: frozenset[str] = frozenset()  # for this very run, rather than in a file
    stored: frozenset[str] = frozenset()  # in an earlier run's config.yaml, and left as they were
    find_lr: bool = False  # --lr auto
    images: object = None  # passed from Python in place of a path


def from_arguments(arguments: Sequence[str]) -> Options:
    namespace, unknown = _parser().parse_known_args([with_hyphens(word) for word in arguments])
    if unknown:
        word = unknown[0].partition("=")[0]
        hint = nearest_hint(word, [*map(flag, FIELDS), "--config"], "See --help.")
        raise UserError(f"Unknown option {word}. {hint}")
    options = _over_config(vars(namespace))
    if out := os.environ.get("NETLIB_OUT"):  # a batch script's default, which a file may override
        options.given.setdefault("out", out)
    return options


def from_keywords(keywords: Mapping[str, Any]) -> Options:
    """None leaves an option unset."""
    typed, images = {}, keywords.get("data")
    if in_memory := not isinstance(images, str | os.PathLike | None):
        keywords = {**keywords, "data": IN_MEMORY}
    for name, value in keywords.items():
        if name not in (*FIELDS, "config"):
            hint = nearest_hint(name, [*FIELDS, "config"], "See netlib-train --help.")
            raise UserError(f"Unknown option {name}. {hint}")
        if value is not None:
            typed[name] = _as_text(name, value)
    return replace(_over_config(typed), images=images if in_memory else None)


def _as_text(name: str, value: Any) -> str:
    if name in LISTS and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if not isinstance(value, str | os.PathLike) and hasattr(value, "__len__"):
        raise UserError(
            f"{name} takes a single name, path or number, not a {type(value).__name__}."
        )
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _over_config(typed: dict[str, str]) -> Options:
    filed, of_a_run = read_config(Path(typed.pop("config"))) if "config" in typed else ({}, False)
    if of_a_run and "weights" in typed:  # these describe the start that it replaces
        filed = {name: text for name, text in filed.items() if name not in OF_THE_START}
    texts = filed | typed
    if find_lr := texts.get("lr", "").lower() == "auto":
        del texts["lr"]
    given = {name: converted(name, text) for name, text in texts.items()}
    if "augment" in typed and not given["augment"]:
        given = {k: v for k, v in given.items() if k in typed or k not in section("augmentation")}
    for name in ("recipe", "effort", "augment") if of_a_run else ():
        if given[name] and given[name] != converted(name, filed[name]):
            raise UserError(
                f"{flag(name)} cannot change a --config that already holds every setting. "
                "Leave out --config, or override single options."
            )
    given = {name: value for name, value in given.items() if value != ""}
    if given.get("precision") == "auto":
        del given["precision"]
    if "data" not in given:
        raise UserError("Say what to train on, as in --data digits or --data ~/photos. See --help.")
    stored = frozenset(filed.keys() - typed if of_a_run else ())
    return Options(given, frozenset(typed), stored, find_lr)


def with_hyphens(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word


def _parser() -> Parser:
    parser = Parser(
        usage="%(prog)s --data NAME_OR_PATH [--model NAME] [options]",
        description=DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE", help="YAML with the same names; flags win")
    for name, entry in FIELDS.items():
        if entry.metadata["group"]:
            group = parser.add_argument_group(entry.metadata["group"])
        add_option(group, name)
    return parser


def add_option(parser: argparse._ActionsContainer, name: str, **more: Any) -> None:
    entry = FIELDS[name]
    more["help"] = entry.metadata["help"]
    if entry.type is bool:
        # The value is for W&B sweeps, which write --freeze=True.
        parser.add_argument(flag(name), nargs="?", const="true", metavar="BOOL", **more)
        negated: dict[str, Any] = more | {"const": "false", "help": argparse.SUPPRESS}
        parser.add_argument(flag(f"no_{name}"), dest=name, action="store_const", **negated)
    else:
        kinds: dict[object, str] = {int: "N", float: "X", str: "TEXT"}
        metavar = "|".join(get_args(entry.type)) or kinds[entry.type]
        if name == "label_column":
            more |= {"action": _Joined, "nargs": "+" if "default" not in more else None}
        parser.add_argument(flag(name), metavar=metavar, **more)


class _Joined(argparse.Action):
    """Takes a list with commas, with spaces, or by repeating the flag."""

    def __call__(self, _: object, namespace: Any, values: Any, option_string: Any = None) -> None:
        names = [
            getattr(namespace, self.dest, ""),
            *([values] if isinstance(values, str) else values),
        ]
        setattr(namespace, self.dest, ",".join(filter(None, names)))
