"""How a netlib command starts and ends: quickly, and with one line when something is wrong."""

import contextlib
import ctypes
import gc
import os
import platform
import re
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

from tqdm import tqdm

from netlib.base.errors import INPUT_ERRORS, UserError, one_line
from netlib.runtime.terminal import printable

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4


class RankError(UserError):
    """An error that the other processes do not know of, so this one prints it."""


def run_command(command: Callable[[Sequence[str]], int]) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    tqdm.set_lock(threading.RLock())  # its own starts a process, which complains at our quick exit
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


def tune_process(threads: int) -> None:
    """Set the process up for tensor work. Call it before importing torch."""
    os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or --profile prints errors about absent GPUs
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # Keep freed memory: each step would otherwise page in its large tensors afresh.
    set_allocator({M_MMAP_MAX: 0, M_TRIM_THRESHOLD: 2**31 - 1})
    # Imports make a million lasting objects, which the collector would walk again and again.
    gc.set_threshold(100_000)


def set_allocator(parameters: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in parameters.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)


def seconds_from(variable: str, default: float) -> float:
    """A time limit that the environment may set."""
    text = os.environ.get(variable) or str(default)
    if not re.fullmatch(r"\d{1,8}(\.\d*)?", text) or not float(text):
        raise UserError(f"{variable} takes a number of seconds, not {text!r}.")
    return float(text)
