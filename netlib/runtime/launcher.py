"""What the launcher was told, which its environment variables alone do not reveal.

Nothing here imports torch: the thread count must be settled before that happens.
"""

import argparse
import contextlib
import os
import re
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from netlib.base.errors import UserError
from netlib.base.parallel import usable_cores

ACCELERATE = re.compile(r"accelerate(-launch|\.commands\..+)?")
LAUNCHER_OPTIONS = (
    "mixed_precision",
    "config_file",
    "num_processes",
    "num_machines",
    "num_cpu_threads_per_process",
)
SCHEDULER_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
PRECISIONS = {"no": "fp32", "bf16": "bf16", "fp16": "fp16"}


@dataclass(frozen=True)
class Launch:
    precision: str  # empty when nobody chose
    threads: int
    launcher: int | None  # its process id


def inspect_launch() -> Launch:
    parent = psutil.Process(os.getppid()) if os.getppid() else psutil.Process()
    try:
        words, environment = parent.cmdline(), parent.environ()
    except psutil.Error:
        words, environment = [], {}
    words = words[: max(0, len(words) - len(sys.argv))]  # less our script and its options
    by_accelerate = any(ACCELERATE.fullmatch(Path(word).name) for word in words[:4])
    launched = by_accelerate or "TORCHELASTIC_RUN_ID" in os.environ
    told = _accelerate_options(words) if by_accelerate else {}
    _refuse_independent_copies(told)

    # Both launchers put 1 in OMP_NUM_THREADS when it is unset; their environment shows if it was.
    before = environment if launched else dict(os.environ)
    chosen = (
        told.get("num_cpu_threads_per_process")
        or before.get("OMP_NUM_THREADS")
        or before.get("MKL_NUM_THREADS")
        or ""
    ).partition(",")[0]
    fair_share = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    threads = max(1, int(chosen) if chosen.isdigit() else fair_share)

    variable = "ACCELERATE_MIXED_PRECISION"
    precision = told.get("mixed_precision") or (before if by_accelerate else os.environ).get(
        variable
    )
    if precision and precision.lower() not in PRECISIONS:
        raise UserError(f"The launcher asks for {precision}; netlib trains in fp32, bf16 or fp16.")
    chosen_precision = PRECISIONS.get((precision or "").lower(), "")
    return Launch(chosen_precision, threads, parent.pid if launched else None)


def name_interface() -> None:
    """gloo goes by the host's name, which often means loopback. Take the route to the main node."""
    sizes = (os.environ.get(name, "1") for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    if len({*sizes}) == 1 or "GLOO_SOCKET_IFNAME" in os.environ:
        return
    with contextlib.suppress(KeyError, OSError):
        family, *_, address = socket.getaddrinfo(os.environ["MASTER_ADDR"], 1)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)  # which sends nothing
            own = probe.getsockname()[0]
        for name, addresses in psutil.net_if_addrs().items():
            if any(entry.address == own for entry in addresses):
                os.environ["GLOO_SOCKET_IFNAME"] = name


def _accelerate_options(words: list[str]) -> dict[str, str]:
    parser = argparse.ArgumentParser(
        add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    for name in LAUNCHER_OPTIONS:
        parser.add_argument(f"--{name}", f"--{name.replace('_', '-')}")
    flags = vars(parser.parse_known_args(words)[0])
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", cache / "huggingface")).expanduser()
    config = Path(flags.get("config_file", home / "accelerate/default_config.yaml"))
    if not config.is_file() or ("--cpu" in words and "config_file" not in flags):
        return flags
    stored = yaml.load(config.read_bytes(), yaml.BaseLoader)
    if "config_file" not in flags and stored.get("mixed_precision") == "no":
        del stored["mixed_precision"]  # `accelerate config default` writes it unasked
    return {key: value for key, value in stored.items() if value not in ("null", "~", "")} | flags


def _refuse_independent_copies(told: dict[str, str]) -> None:
    if "WORLD_SIZE" in os.environ and "RANK" in os.environ:
        return
    if max(int(told.get("num_processes", 1)), int(told.get("num_machines", 1))) > 1:
        raise UserError(
            "The launcher was asked for several processes but would not join them into one job. "
            "Add --multi_gpu in place of --cpu (it serves CPUs too), or use launch/processes.sh."
        )
    for variable in SCHEDULER_TASK_COUNTS:
        if int(os.environ.get(variable, 1)) > 1:
            raise UserError(
                f"{variable} says that independent copies of this job were started. "
                "Use launch/slurm.sbatch or accelerate launch --multi_gpu, or start one task."
            )
