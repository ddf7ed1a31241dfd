"""The one path from images to logits: validation, test, features, predict, evaluate and export."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from netlib.data.feed import Feed
from netlib.data.order import share
from netlib.data.symmetry import view
from netlib.models.classifier import Classifier
from netlib.runtime.hardware import DTYPES, autocast, inference_batch
from netlib.runtime.team import Team
from netlib.tasks.answers import not_finite

BATCHES_PER_ROUND = 16


class Calibrated(nn.Module):
    """All that lies between a batch and its logits, as one module that can be exported."""

    def __init__(self, network: nn.Module, temperature: float, views: int) -> None:
        super().__init__()
        self.network, self.temperature, self.views = network, temperature, views

    def forward(self, inputs: Tensor) -> Tensor:
        if self.views > 1:  # in one batch, so that an exported graph holds the network once
            inputs = torch.cat([view(inputs, number) for number in range(self.views)])
        logits: Tensor = self.network(inputs).float()
        if self.views > 1:
            logits = logits.unflatten(0, (self.views, -1)).mean(0)
        return logits / self.temperature


class Scorer:
    def __init__(
        self,
        network: nn.Module,
        team: Team,
        precision: str,
        image_size: int,
        temperature: float = 1.0,
        views: int = 1,
    ) -> None:
        """`network` is never the DDP wrapper, which would hang on a process with no rows."""
        self.module = Calibrated(network, temperature, views)
        self.batch_size = max(1, inference_batch(team.device, image_size) // views)
        self.device, self._team, self._precision = team.device, team, precision

    @classmethod
    def of(cls, model: Classifier, team: Team, precision: str) -> Self:
        """For a model whose training is over."""
        fastest, spec = model.for_inference(DTYPES[precision], team.device), model.spec
        return cls(fastest, team, precision, spec.image_size, spec.temperature, spec.views)

    def logits(self, feed: Feed, rows: np.ndarray, task: str = "") -> Tensor:
        """In the order of `rows`, on the host of every process. `task` names a progress bar."""
        return torch.cat([*self.rounds(feed, rows, task)])

    def judged[Verdict](
        self, feed: Feed, rows: np.ndarray, judge: Callable[[Tensor], Verdict]
    ) -> Verdict:
        """Only the main process gets the logits, which can be large, and tells the others."""
        logits = torch.cat([*self.rounds(feed, rows, everywhere=False)])
        verdict: Any = judge(logits) if self._team.is_main else None
        return self._team.from_main(verdict)

    def rounds(
        self, feed: Feed, rows: np.ndarray, task: str = "", everywhere: bool = True
    ) -> Iterator[Tensor]:
        """`logits`, a few batches at a time, so that a process that hangs is soon missed.

        The processes share the rows, and each row is scored exactly once.
        """
        team = self._team
        stride = BATCHES_PER_ROUND * self.batch_size * team.world_size
        self.module.eval()
        for first in range(0, len(rows), stride):
            part = rows[first : first + stride]
            shares = [share(len(part), rank, team.world_size) for rank in range(team.world_size)]
            own, outputs = shares[team.rank], []
            with team.together(), torch.no_grad(), autocast(team.device, self._precision):
                for inputs in feed.in_order(part[own.start : own.stop], self.batch_size):
                    team.observer.check_stop()
                    outputs.append(self.module(inputs))
                    if task:
                        done = first + team.world_size * sum(map(len, outputs))
                        team.observer.progress(task, min(done, len(rows)), len(rows))
            found = torch.cat(outputs).cpu() if outputs else torch.zeros(0, 0)
            if team.largest(int(not found.isfinite().all())) != [0]:
                raise not_finite(self._precision)
            yield team.joined(found, [*map(len, shares)], everywhere)
