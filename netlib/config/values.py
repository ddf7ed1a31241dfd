"""The one conversion from text to an option's value, for flags, files and keywords alike."""

import math
from typing import Any, get_args

from netlib.base.errors import UserError, nearest_hint
from netlib.config.settings import FIELDS, flag

TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def converted(name: str, text: str) -> Any:
    kind = FIELDS[name].type
    if kind is str:
        if "\0" in text:
            raise UserError(f"{flag(name)} cannot hold a null character.")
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
        span = f"of {low} or more" if high == math.inf else f"from {low} to {high:,}"
        what = "a whole number" if kind is int else "a number"
        raise UserError(f"{flag(name)} takes {what} {span}, not {text!r}.")
    return int(number) if kind is int else number
