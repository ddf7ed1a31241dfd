"""Requests to stop: signals, a time limit, a launcher that died."""

import os
import shlex
import signal
import threading
import time
from pathlib import Path
from types import FrameType

import psutil

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
TIME_LIMIT = 100  # as a reason, above every signal's number


class Stopped(Exception):
    """The job was asked to stop. `reason` is a signal's number or TIME_LIMIT."""

    def __init__(self, reason: int) -> None:
        super().__init__(reason)
        self.reason = reason
        self.folder: Path | None = None  # of the run, once it has one

    def __str__(self) -> str:
        return "--max-minutes" if self.reason == TIME_LIMIT else signal.Signals(self.reason).name

    @property
    def exit_status(self) -> int:
        return 0 if self.reason == TIME_LIMIT else 128 + self.reason


def how_to_go_on(unnamed_folder: Path | None) -> str:
    out = f" with --out {shlex.quote(str(unnamed_folder))}" if unnamed_folder else "."
    return f"To go on, run the same command again{out}"


class StopWatch:
    """Notes a request, so that the job can act on it where its state is whole."""

    def __init__(self, max_minutes: float, launcher: int | None, whole_process: bool) -> None:
        """Unless the job is the `whole_process`, it is timed from now and never ends it."""
        self.signal, self._interrupts, self._whole_process = 0, 0, whole_process
        self._began = psutil.Process().create_time() if whole_process else time.time()
        self._launcher = launcher
        self._deadline = time.monotonic() + 60 * max_minutes if max_minutes else float("inf")
        # Only the main thread may set handlers, and one from outside Python cannot be put back.
        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        self._replaced = {
            number: signal.signal(number, self._note)
            for number in numbers
            if signal.getsignal(number) is not None
        }

    def seconds(self) -> float:
        return time.time() - self._began

    def reason(self) -> int:
        """0 while nobody has asked."""
        if self.signal:
            return self.signal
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
        self.signal = self.signal or number
        self._interrupts += number == signal.SIGINT
        if self._interrupts > 1:
            if self._whole_process:
                os._exit(128 + signal.SIGINT)
            raise KeyboardInterrupt
