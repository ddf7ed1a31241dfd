"""The one exception that means "fix your input", and the phrases its messages share."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """A problem the user can fix. It is shown as one line, without a traceback."""


def nearest_hint(name: str, known: Iterable[str]) -> str:
    """Suggest the known name closest to a misspelt one, or list them all."""
    names = sorted(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from: {first_few(names, 20)}."


def first_few(names: Sequence[str], limit: int = 3) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
