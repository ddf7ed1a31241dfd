"""Work done ahead of its consumer on threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

import psutil


def usable_cores() -> int:
    """Physical cores within the job's affinity mask, container quota and SLURM allocation."""
    import joblib

    limits = (psutil.cpu_count(logical=False), int(os.environ.get("SLURM_CPUS_ON_NODE", 0)))
    return int(min([joblib.cpu_count(), *filter(None, limits)]))


def chosen_threads() -> int:
    """Once a command has begun, this is the share that it settled on."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(chosen)) if chosen.isdigit() else usable_cores()


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def interruptibly[Result](work: Callable[[], Result], check_stop: Callable[[], None]) -> Result:
    """Run a call that may block for long, such as a download, without missing a stop request."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    while not wait([future], timeout=0.2).done:
        check_stop()
    pool.shutdown()
    return future.result()
