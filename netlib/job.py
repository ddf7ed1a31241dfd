"""The processes of one job, and how they agree: to stop, to save, to fail."""

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env

from data.errors import UserError, counted
from data.observer import Observer
from netlib.hardware import device_name, tune
from netlib.process import INPUT_ERRORS, one_line
from netlib.stopping import Stopped, StopWatch
from netlib.terminal import Terminal

Value = TypeVar("Value")

SLOW_PHASE = timedelta(hours=48)  # a download, a cache build on another node


class Job:
    def __init__(self, threads: int, watch: StopWatch) -> None:
        timeout = timedelta(seconds=float(os.environ.get("NETLIB_RANK_TIMEOUT", 600)))
        # Without cpu=True, Accelerate would make each CPU process a main process of its own.
        cpu = not torch.cuda.is_available() or parse_flag_from_env("ACCELERATE_USE_CPU")
        state = PartialState(cpu=cpu, timeout=timeout)
        self.device: torch.device = state.device
        self.rank: int = state.process_index
        self.world_size: int = state.num_processes
        self.is_main: bool = state.is_main_process
        self.is_node_main: bool = state.is_local_main_process
        self.processes_on_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.threads = threads
        torch.set_num_threads(threads)
        tune(self.device)
        self.watch = watch
        self.terminal = Terminal(silent=not self.is_main)
        self.observer = Observer(self.terminal.notice, self.terminal.progress, watch.check)
        if self.world_size > 1:
            # On the host, so that agreeing never waits for a GPU.
            self._prompt: Any = dist.new_group(backend="gloo", timeout=timeout)
            self._patient: Any = dist.new_group(backend="gloo", timeout=SLOW_PHASE)

    def describe(self) -> str:
        processes = "1 process" if self.world_size == 1 else f"{self.world_size} processes"
        threads = counted(self.threads, "thread")
        return f"{self.device.type} ({device_name(self.device)}), {processes} of {threads}"

    def largest(self, *numbers: int) -> list[int]:
        """The largest value that any process has for each number."""
        if self.world_size == 1:
            return list(numbers)
        shared = torch.tensor(numbers)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self._prompt)
        return shared.tolist()

    def gather(self, value: Value, slow: bool = False) -> list[Value]:
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value, self._patient if slow else self._prompt)
        return values

    def from_main(self, value: Value) -> Value:
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values, 0, self._prompt, torch.device("cpu"))
        return values[0]

    @contextlib.contextmanager
    def together(self, slow: bool = False) -> Iterator[None]:
        """Wait for all at the end of the block. What stops one process in it stops them all.

        Unless the block is `slow`, a process that falls far behind in it counts as lost.
        """
        failure: Exception | None = None
        try:
            yield
        except Stopped as stop:
            failure = stop
        except INPUT_ERRORS as error:
            failure = UserError(one_line(error))
        if first := next(filter(None, self.gather(failure, slow)), None):
            raise first


def is_lost_peer(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or "/gloo/" in str(error)
