"""metrics.jsonl: the run's whole history, whatever happens to W&B."""

import json
from collections.abc import Callable
from pathlib import Path

from netlib.base.errors import damaged
from netlib.base.files import write_text, writing_to
from netlib.base.run_files import Point


class History:
    def __init__(self, path: Path, points: list[Point], listener: Callable[[Point], None]) -> None:
        """Starts over from `points`, dropping what a killed job wrote after its checkpoint."""
        self._path, self._listener = path, listener
        write_text(path, "".join(map(_line, points)))
        for point in points:
            listener(point)

    def add(self, point: Point) -> None:
        with writing_to(self._path), self._path.open("a") as file:
            file.write(_line(point))
        self._listener(point)


def read_history(path: Path) -> list[Point]:
    try:
        points = [dict(json.loads(line)) for line in path.read_bytes().splitlines()]
    except (ValueError, TypeError):
        raise damaged(path) from None
    numbers = all(isinstance(value, int | float | None) for p in points for value in p.values())
    if not numbers or any("val/loss" in point and "epoch" not in point for point in points):
        raise damaged(path)
    return points


def _line(point: Point) -> str:
    return json.dumps(point, allow_nan=False) + "\n"
