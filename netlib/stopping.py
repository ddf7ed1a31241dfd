"""Requests to stop: signals, a time limit, a launcher that died."""

import os
import signal
import time
from types import FrameType

import psutil

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
TIME_LIMIT = 100  # as a reason, above every signal's number


class Stopped(Exception):
    """The job was asked to stop. `reason` is a signal's number or TIME_LIMIT."""

    def __init__(self, reason: int) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return "--max-minutes" if self.reason == TIME_LIMIT else signal.Signals(self.reason).name

    @property
    def exit_status(self) -> int:
        return 0 if self.reason == TIME_LIMIT else 128 + self.reason


def process_seconds() -> float:
    return time.time() - psutil.Process().create_time()


class StopWatch:
    """Notes a request, so that the job can act on it where its state is whole."""

    def __init__(self, max_minutes: float, launcher: int | None) -> None:
        self._signal, self._interrupts = 0, 0
        self._launcher = launcher
        self._deadline = time.monotonic() + 60 * max_minutes if max_minutes else float("inf")
        self._replaced = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}

    def reason(self) -> int:
        """0 while nobody has asked."""
        if self._signal:
            return self._signal
        # SIGUSR1 and SIGKILL end the launcher without passing anything on.
        if self._launcher is not None and os.getppid() != self._launcher:
            return signal.SIGHUP
        return TIME_LIMIT if time.monotonic() > self._deadline else 0

    def check(self) -> None:
        if reason := self.reason():
            raise Stopped(reason)

    def close(self) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self._signal = self._signal or number
        self._interrupts += number == signal.SIGINT
        if self._interrupts > 1:
            os._exit(128 + signal.SIGINT)
