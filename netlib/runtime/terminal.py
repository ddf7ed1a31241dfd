"""Lines and progress for a person: a bar on a terminal, plain lines in a log."""

import contextlib
import re
import sys
import time
from collections.abc import Sequence
from typing import Any, TextIO

from tqdm import tqdm
from tqdm.utils import disp_len

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
LOG_SECONDS = 10
BAR = "{desc} {percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left"


def printable(text: str) -> str:
    """A name from the user's files cannot move the cursor or start a new line."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(disp_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(c + " " * (w - disp_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


class _Bar(tqdm):
    monitor_interval = 0  # or its thread outlives the bar


class Terminal:
    def __init__(self, silent: bool = False, stream: TextIO | None = None) -> None:
        # Standard output, because the launcher turns standard error into a pipe.
        self._stream, self._silent = stream or sys.stdout, silent
        self._bar: Any = None
        self._task = ""
        self._began = (0.0, 0)
        self._logged = 0.0

    def say(self, *lines: str) -> None:
        if self._silent:
            return
        with contextlib.suppress(OSError):  # a closed terminal must not end the training
            tqdm.write("\n".join(map(printable, lines)), self._stream)
            self._stream.flush()

    def notice(self, text: str) -> None:
        self.say(f"note: {text}")

    def progress(self, task: str, done: int, total: int) -> None:
        if self._silent:
            return
        now = time.monotonic()
        if task != self._task:
            self.end_progress()
            self._task, self._began, self._logged = task, (now, done), now
            if self._stream.isatty():
                self._bar = _Bar(
                    desc=task,
                    initial=done,
                    total=total,
                    file=self._stream,
                    bar_format=BAR,
                    leave=False,
                    smoothing=0.05,
                    dynamic_ncols=True,
                )
        if done >= total:
            self.end_progress()
        elif self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif now - self._logged >= LOG_SECONDS and done > self._began[1]:
            left = (now - self._began[0]) / (done - self._began[1]) * (total - done)
            self.say(f"{task} {done}/{total}, {tqdm.format_interval(left)} left")
            self._logged = now

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._task = None, ""
