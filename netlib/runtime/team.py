"""The processes that share one piece of work, and how they agree: to stop, to save, to fail."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from netlib.base.errors import INPUT_ERRORS, UserError, one_line
from netlib.base.observer import SILENT, Observer
from netlib.runtime.stopping import Stopped

POLL_SECONDS, MOST_SKIPPED = 0.25, 20


@dataclass
class Team:
    """With only a device, one process on its own."""

    device: torch.device
    observer: Observer = SILENT
    rank: int = 0
    world_size: int = 1
    is_node_main: bool = True
    # Groups on the host, so that agreeing never waits for a GPU. They differ in their time limit.
    prompt: Any = None
    patient: Any = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def largest(self, *numbers: int) -> list[int]:
        """The largest value that any process has for each number."""
        if self.world_size == 1:
            return list(numbers)
        shared = torch.tensor(numbers)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self.prompt)
        return shared.tolist()

    def gather[Value](self, value: Value, slow: bool = False) -> list[Value]:
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value, self.patient if slow else self.prompt)
        return values

    def joined(self, rows: Tensor, counts: list[int], everywhere: bool) -> Tensor:
        """The processes' `rows` in order. Unless `everywhere`, only the main gets them."""
        if self.world_size == 1:
            return rows
        (width,) = self.largest(rows.shape[1])
        own = torch.zeros(max(counts), width)
        own[: len(rows), : rows.shape[1]] = rows
        parts = [torch.empty_like(own) for _ in counts] if everywhere or self.is_main else []
        if everywhere:
            dist.all_gather(parts, own, self.prompt)
        else:
            dist.gather(own, parts or None, 0, self.prompt)
        return torch.cat([p[:n] for p, n in zip(parts, counts, strict=True)]) if parts else own[:0]

    def from_main[Value](self, value: Value) -> Value:
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values, 0, self.prompt, torch.device("cpu"))
        return values[0]

    @contextlib.contextmanager
    def together(self, slow: bool = False) -> Iterator[None]:
        """Wait for all at the end of the block. What stops one process in it stops them all.

        Unless the block is `slow`, a process that falls far behind in it counts as lost.
        """
        failure: Exception | None = None
        try:
            yield
        except (Stopped, *INPUT_ERRORS) as error:
            failure = error
        # Others get the bare message; this process keeps the error as it was raised.
        shared = UserError(one_line(failure)) if isinstance(failure, INPUT_ERRORS) else failure
        if first := next(filter(None, self.gather(shared, slow)), None):
            raise (
                failure if isinstance(failure, UserError) and first.args == failure.args else first
            )


class Poll:
    """A question that comes up at every step, put to the others only a few times a second.

    Asking makes all wait for the slowest. With each answer they agree on how many calls to skip.
    """

    def __init__(self, team: Team) -> None:
        self._team, self._calls, self._gap, self._asked_at = team, 0, 1, time.monotonic()

    def ask(self, *numbers: int, now: bool = False) -> list[int]:
        """The largest value that any process has for each number, or zeros if it is skipped."""
        self._calls += 1
        if self._calls < self._gap and not now and self._team.world_size > 1:
            return [0] * len(numbers)
        began, self._asked_at = self._asked_at, time.monotonic()
        wish = int(POLL_SECONDS * self._calls / max(self._asked_at - began, 1e-6))
        *largest, gap = self._team.largest(*numbers, -min(wish, 2 * self._gap + 1, MOST_SKIPPED))
        self._calls, self._gap = 0, -gap
        return largest


def is_lost_peer(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or "/gloo/" in str(error)
