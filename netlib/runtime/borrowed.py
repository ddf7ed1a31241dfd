"""Working in a process that is the caller's: all that a run changes in it is put back."""

import contextlib
import gc
import os
import threading
import warnings
from collections.abc import Iterator

import torch
from accelerate.state import AcceleratorState, GradientState, PartialState

from netlib.base.errors import UserError
from netlib.runtime.process import M_MMAP_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, set_allocator

# glibc cannot be asked for its settings. These are where its own tuning ends up.
USUAL_ALLOCATOR = {M_MMAP_MAX: 2**16, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}
_IN_USE = threading.Lock()


@contextlib.contextmanager
def borrowed_process() -> Iterator[None]:
    if not _IN_USE.acquire(blocking=False):
        raise UserError("This process is already training. Runs side by side need one each.")
    with contextlib.ExitStack() as undo:
        undo.callback(_IN_USE.release)
        undo.callback(set_allocator, USUAL_ALLOCATOR)
        undo.callback(_set_environment, os.environ.copy())
        undo.callback(gc.set_threshold, *gc.get_threshold())
        undo.enter_context(warnings.catch_warnings())

        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        undo.enter_context(torch.random.fork_rng(_own_gpu()))
        if torch.cuda.is_available():
            undo.callback(
                setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark
            )
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())

        # Accelerate's state is one for the whole process, and the caller may have an Accelerator.
        for state in (PartialState, AcceleratorState, GradientState):
            undo.callback(state._shared_state.update, dict(state._shared_state))
            undo.callback(state._reset_state)
            state._reset_state()
        yield


def _own_gpu() -> list[int]:
    if not torch.cuda.is_available():
        return []
    rank = os.environ.get("LOCAL_RANK")
    return [int(rank) % torch.cuda.device_count() if rank else torch.cuda.current_device()]


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())
