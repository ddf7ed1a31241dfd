"""What the user said about how to read the data. All that is left empty is recognised."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

ROLES = ("path", "label", "split", "group")
IN_MEMORY, HUB_PREFIX = "in-memory", "hf:"  # as --data
DELIMITED, WORKBOOKS = (".csv", ".tsv", ".txt", ".lst"), (".xlsx", ".xlsm", ".xls", ".ods")
RECORDS = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (*DELIMITED, *WORKBOOKS, *RECORDS, ".parquet")


@dataclass(frozen=True)
class Reading:
    path_column: str = ""
    label_column: str = ""  # or several, with commas between
    split_column: str = ""
    group_column: str = ""
    label_separator: str = ""
    class_depth: int = 0
    skip_missing: bool = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        said = {name: options[name] for name in READING_OPTIONS if options.get(name)}
        if said.get("label_separator") == "auto":  # as a stored run spells it
            del said["label_separator"]
        return cls(**said)

    @property
    def named(self) -> dict[str, str]:
        """Headers, by role."""
        return {role: name for role in ROLES if (name := getattr(self, f"{role}_column"))}


READING_OPTIONS = tuple(entry.name for entry in fields(Reading))


def typed(option: str, value: object) -> str:
    """As it can be pasted into a shell."""
    return f"--{option} {shlex.quote(str(value))}"
