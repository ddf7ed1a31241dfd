"""Reading options from the command line and from YAML, through one conversion."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args

import yaml

from data.errors import UserError, nearest_hint
from netlib.settings import FIELDS, FREE, Given, flag, section

TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
DESCRIPTION = """Train an image classifier:
  accelerate launch train.py --model resnet50 --data coil20
Options that you leave unset come from the recipe."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")


def read_options(arguments: Sequence[str]) -> Given:
    """The options that the user set. The command line wins over --config."""
    namespace, unknown = _parser().parse_known_args([with_hyphens(word) for word in arguments])
    if unknown:
        word = unknown[0].partition("=")[0]
        raise UserError(f"Unknown option {word}. {_hint(word, [*map(flag, FIELDS), '--config'])}")
    typed = vars(namespace)
    stored = read_config(Path(typed.pop("config"))) if "config" in typed else {}
    given = {name: _converted(name, text) for name, text in (stored | typed).items()}
    if "augment" in typed and not given["augment"]:
        given = {k: v for k, v in given.items() if k in typed or k not in section("augmentation")}
    if stored.keys() >= FIELDS.keys() - FREE:  # a run's config.yaml
        for name in ("recipe", "augment"):
            if given[name] and given[name] != _converted(name, stored[name]):
                raise UserError(
                    f"{flag(name)} cannot change a --config that already holds every setting. "
                    "Leave out --config, or override single options."
                )
    given = {name: value for name, value in given.items() if value != ""}
    if given.get("precision") == "auto":
        del given["precision"]
    if "data" not in given:
        raise UserError("Say what to train on, as in --data digits or --data ~/photos. See --help.")
    return given


def read_config(path: Path) -> dict[str, str]:
    """A YAML file's options as text, so that 1e-3, no and 007 mean what they do as flags."""
    try:
        root = yaml.compose(path.expanduser().read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise UserError(f"{path} must hold lines of the form `option: value`.")
    texts: dict[str, str] = {}
    for key, node in root.value if root else ():
        name, place = str(key.value).replace("-", "_"), f"{path}, line {key.start_mark.line + 1}"
        listed = name == "wandb_tags" and isinstance(node, yaml.SequenceNode)
        parts = node.value if listed else [node]
        if name not in FIELDS:
            raise UserError(f"{place}: unknown option {name}. {_hint(name, list(FIELDS))}")
        if name in texts:
            raise UserError(f"{place}: {name} is set twice.")
        if not all(isinstance(part, yaml.ScalarNode) for part in parts):
            raise UserError(f"{place}: {name} takes a single value.")
        if not node.tag.endswith(":null"):
            texts[name] = ",".join(part.value.strip() for part in parts)
    return texts


def _hint(word: str, known: list[str]) -> str:
    hint = nearest_hint(word, known)
    return hint if hint.endswith("?") else "See --help."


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
        help = entry.metadata["help"]
        if entry.type is bool:
            # The value is for W&B sweeps, which write --freeze=True.
            group.add_argument(flag(name), nargs="?", const="true", metavar="BOOL", help=help)
            group.add_argument(
                flag(f"no_{name}"),
                dest=name,
                action="store_const",
                const="false",
                help=argparse.SUPPRESS,
            )
        else:
            kinds: dict[object, str] = {int: "N", float: "X", str: "TEXT"}
            metavar = "|".join(get_args(entry.type)) or kinds[entry.type]
            group.add_argument(flag(name), metavar=metavar, help=help)
    return parser


def _converted(name: str, text: str) -> Any:
    kind = FIELDS[name].type
    if kind is str:
        return text
    if kind is bool or get_args(kind):
        choices = TRUTH if kind is bool else {choice: choice for choice in get_args(kind)}
        if text.lower() not in choices:
            raise UserError(f"{flag(name)} cannot be {text!r}. {nearest_hint(text, choices)}")
        return choices[text.lower()]
    low, high = FIELDS[name].metadata["within"]
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and low <= number <= high) or (kind is int and number % 1):
        span = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
        what = "a whole number" if kind is int else "a number"
        raise UserError(f"{flag(name)} takes {what} {span}, not {text!r}.")
    return int(number) if kind is int else number
