"""How a netlib command starts and ends: quickly, and with one line when something is wrong."""

import contextlib
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from data.errors import UserError
from netlib.models.errors import ModelError
from netlib.terminal import printable

INPUT_ERRORS = (UserError, ModelError, OSError)
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


class RankError(UserError):
    """An error that the other processes do not know of, so this one prints it."""


def run_command(command: Callable[[Sequence[str]], int]) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = command(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        status = 141
    except INPUT_ERRORS as error:
        status = 1
        if os.environ.get("LOCAL_RANK", "0") == "0" or isinstance(error, RankError):
            print(f"error: {printable(one_line(error))}", file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    # Every file is closed by now. Tearing torch down takes half a second, and W&B's exit hook
    # can wait for ever on a silent server.
    os._exit(status)


def one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def tune_process(threads: int) -> None:
    """Set the process up for tensor work. Call it before importing torch."""
    os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or --profile prints errors about absent GPUs
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory: each step would otherwise page in its large tensors afresh.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    # Imports make a million lasting objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
