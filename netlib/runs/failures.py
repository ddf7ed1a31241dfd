"""Turning the failures of hardware and of other processes into advice."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from netlib.config.settings import Settings
from netlib.runtime.hardware import is_out_of_memory
from netlib.runtime.process import RankError
from netlib.runtime.stopping import how_to_go_on
from netlib.runtime.team import is_lost_peer
from netlib.training.memory import memory_advice


@contextlib.contextmanager
def explained_failures(settings: Settings, folder: Path | None = None) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            size = f"--batch-size {settings.batch_size} and --image-size {settings.image_size}"
            raise RankError(f"Out of memory at {size}. {memory_advice(settings)}") from None
        if "NCCL error" in str(error) and "ncclRemoteError" not in str(error):
            cause = " ".join(str(error).rpartition("Last error:")[2].split())[:300]
            raise RankError(
                f"NCCL failed: {cause.rstrip('.')}. The usual causes are a small /dev/shm (docker "
                "run --shm-size 8g) and a wrong NCCL_SOCKET_IFNAME. NCCL_DEBUG=INFO shows more."
            ) from None
        if is_lost_peer(error):
            lost = "Another process of this job died or stopped answering."
            raise RankError(f"{lost} {how_to_go_on(None if settings.out else folder)}") from None
        raise
