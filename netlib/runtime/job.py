"""A training job: the team that the launcher started, with its threads, terminal and signals."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env

from netlib.base.errors import counted
from netlib.base.observer import Observer
from netlib.runtime.hardware import check_card, device_name, tune
from netlib.runtime.launcher import name_interface
from netlib.runtime.process import seconds_from
from netlib.runtime.stopping import StopWatch
from netlib.runtime.team import Team
from netlib.runtime.terminal import Terminal

SLOW_PHASE = timedelta(hours=48)  # a download, a cache build on another node


class Job(Team):
    def __init__(self, threads: int, watch: StopWatch) -> None:
        timeout = timedelta(seconds=seconds_from("NETLIB_RANK_TIMEOUT", 600))
        cpu = parse_flag_from_env("ACCELERATE_USE_CPU")
        if not cpu and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            check_card()
        cpu = cpu or not torch.cuda.is_available()
        self.processes_on_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        sharing = {}
        if not cpu and self.processes_on_node > torch.cuda.device_count():
            # NCCL refuses two processes on one card, and Accelerate would give each its own.
            sharing, os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = {"backend": "gloo"}, "true"
        name_interface()
        # Without cpu=True, Accelerate would make each CPU process a main process of its own.
        state = PartialState(cpu=cpu, timeout=timeout, **sharing)
        self.terminal = Terminal(silent=not state.is_main_process)
        observer = Observer(self.terminal.notice, self.terminal.progress, watch.check)
        place = state.process_index, state.num_processes, state.is_local_main_process
        super().__init__(state.device, observer, *place)
        self.threads, self.watch = threads, watch
        torch.set_num_threads(threads)
        tune(self.device)
        if sharing:
            self.terminal.notice("There are more processes than GPUs, so some share one: slowly.")
        if self.world_size > 1:
            self.prompt = dist.new_group(backend="gloo", timeout=timeout)
            self.patient = dist.new_group(backend="gloo", timeout=SLOW_PHASE)

    def describe(self) -> str:
        processes = "1 process" if self.world_size == 1 else f"{self.world_size} processes"
        threads = counted(self.threads, "thread")
        return f"{self.device.type} ({device_name(self.device)}), {processes} of {threads}"

    def close(self) -> None:
        """The launcher's own group stays, because it can be joined only once."""
        self.terminal.end_progress()
        for group in filter(None, (self.prompt, self.patient)):
            dist.destroy_process_group(group)
        self.prompt = self.patient = None
