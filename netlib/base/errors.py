"""The one exception that means "fix your input", and the phrases its messages share."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """A problem the user can fix. It is shown as one line, without a traceback."""


INPUT_ERRORS = (UserError, OSError)


def one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def damaged(path: object, kind: str = "file") -> UserError:
    return UserError(f"{path} is damaged, or is not a {kind} that netlib wrote.")


def refuse_newer(path: object, version: int, known: int) -> None:
    if version > known:
        raise UserError(f"{path} was written by a newer netlib. Upgrade to open it.")


def nearest_hint(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Suggest the known name closest to a misspelt one, or else list them all."""
    names = sorted(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return otherwise or f"Choose from: {first_few(names, 20)}."


def first_few(names: Sequence[str], limit: int = 3) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
