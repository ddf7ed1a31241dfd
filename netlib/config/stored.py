"""Settings in files. Those that a run stored are versioned, so that it keeps its behaviour."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from netlib.base.errors import UserError, nearest_hint, refuse_newer
from netlib.base.files import write_text
from netlib.config.settings import FIELDS, FORMAT_VERSION, FREE, LISTS, Settings

VERSION_KEY = "format_version"


def upgraded(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A stored run's settings, with each later option at the value that keeps the run as it was."""
    later = (entry for entry in FIELDS.values() if entry.metadata["since"] > version)
    return {entry.name: entry.default for entry in later} | dict(stored)


def write_config(path: Path, settings: Settings) -> None:
    # Without `out`, so that --config on this file starts a new run.
    values = {name: getattr(settings, name) for name in FIELDS if name != "out"}
    values = {VERSION_KEY: FORMAT_VERSION} | values
    write_text(path, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def read_config(path: Path) -> tuple[dict[str, str], bool]:
    """A YAML file's options, and whether they are all the settings of a run."""
    texts = _texts(path)
    version = int(texts.pop(VERSION_KEY, 1))  # format 1 did not state itself
    needed = {name for name, entry in FIELDS.items() if entry.metadata["since"] <= version} - FREE
    if not needed <= texts.keys():
        return texts, False
    return {name: str(value) for name, value in upgraded(texts, version).items()}, True


def _texts(path: Path) -> dict[str, str]:
    """As text, so that 1e-3, no and 007 mean what they do as flags."""
    try:
        root = yaml.compose(path.expanduser().read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise UserError(f"{path} must hold lines of the form `option: value`.")
    texts: dict[str, str] = {}
    for key, node in root.value if root else ():
        name, place = str(key.value).replace("-", "_"), f"{path}, line {key.start_mark.line + 1}"
        listed = name in LISTS and isinstance(node, yaml.SequenceNode)
        parts = node.value if listed else [node]
        if name == VERSION_KEY:
            if not (str(node.value).isdecimal() and len(node.value) < 9):
                raise UserError(f"{place}: {VERSION_KEY} takes a whole number.")
            refuse_newer(path, int(node.value), FORMAT_VERSION)
        elif name not in FIELDS:
            hint = nearest_hint(name, FIELDS, "See --help.")
            raise UserError(f"{place}: unknown option {name}. {hint}")
        if name in texts:
            raise UserError(f"{place}: {name} is set twice.")
        if not all(isinstance(part, yaml.ScalarNode) for part in parts):
            raise UserError(f"{place}: {name} takes a single value.")
        if not node.tag.endswith(":null"):
            texts[name] = ",".join(part.value.strip() for part in parts)
    return texts
