"""Processes for work that is mostly Python, which threads would only take turns at.

The standard pools will not do. Forked ones outlive a killed job and keep its locks, and spawned
ones run the user's script again. These end when their pipe closes, however the job ends.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, Self

FEWEST_SECONDS = 1.0  # of work, to repay their start


class Workers:
    """Each thread that calls gets a process of its own."""

    def __init__(self, threads: int = 1, seconds: float = 0) -> None:
        """The work would take one core about `seconds`. If it is little, it stays here."""
        self._worthwhile = threads > 1 and seconds >= FEWEST_SECONDS
        self._processes: dict[int, Any] = {}

    def call[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        if self._worthwhile:
            # If the worker fails or is stopped, the call below shows whether that matters.
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                process = self._own()
                pickle.dump((function, arguments), process.stdin)
                process.stdin.flush()
                result: Result = pickle.load(process.stdout)
                return result
        return function(*arguments)

    def _own(self) -> Any:
        if (thread := threading.get_ident()) not in self._processes:
            variables = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"}
            self._processes[thread] = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | variables,
            )
        return self._processes[thread]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            with contextlib.suppress(OSError), process:
                process.kill()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a decoder that prints must not garble the answers
    while True:
        function, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(function(*arguments), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
