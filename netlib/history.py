"""metrics.jsonl: the run's whole history, whatever happens to W&B."""

import json
from collections.abc import Callable
from pathlib import Path

from data.files import write_text

Point = dict[str, float | None]


class History:
    def __init__(self, path: Path, points: list[Point], listener: Callable[[Point], None]) -> None:
        """Starts over from `points`, dropping what a killed job wrote after its checkpoint."""
        self._path, self._listener = path, listener
        write_text(path, "".join(map(_line, points)))
        for point in points:
            listener(point)

    def add(self, point: Point) -> None:
        try:
            with self._path.open("a") as file:
                file.write(_line(point))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error
        self._listener(point)


def read_history(path: Path) -> list[Point]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _line(point: Point) -> str:
    return json.dumps(point, allow_nan=False) + "\n"
