"""How slow data work reports to its caller and lets the caller stop it."""

from collections.abc import Callable
from dataclasses import dataclass


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Observer:
    notice: Callable[[str], None] = _ignore
    progress: Callable[[str, int, int], None] = _ignore  # task, done, total
    check_stop: Callable[[], None] = _ignore  # raises to abandon the work


SILENT = Observer()
