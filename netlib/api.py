"""Training from Python: `netlib.fit`."""

import contextlib
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from netlib.base.errors import UserError, one_line
from netlib.config.options import from_keywords
from netlib.inference.predictor import Predictor
from netlib.models.own import NetworkFunction, is_own, name_of
from netlib.runtime.borrowed import borrowed_process
from netlib.runtime.launcher import inspect_launch
from netlib.runtime.stopping import Stopped, StopWatch
from netlib.tasks.answers import MEASURES
from netlib.train import train


class Result:
    """A finished run. Each key of its result.json is an attribute, such as `test_accuracy`."""

    def __init__(
        self, folder: Path, values: dict[str, Any], model: str | NetworkFunction | None
    ) -> None:
        self.folder, self._values, self._model = folder, values, model

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._values:
            raise AttributeError(f"result.json has no key {key!r}")
        return self._values[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._values]

    def __repr__(self) -> str:
        key = f"test_{MEASURES[self.task][0]}"
        return f"Result({key}={self._values[key]:.4f}, folder={str(self.folder)!r})"

    def as_dict(self) -> dict[str, Any]:
        return dict(self._values)

    def predictor(self) -> Predictor:
        return Predictor(self.folder, self._model)


def fit(data: Any = None, model: str | NetworkFunction | None = None, **options: Any) -> Any:
    """Train as `netlib-train` does, with each option as a keyword, and return the `Result`.

    `data` may also be (images, labels), a data frame, an indexable dataset, or a dict of splits.
    `model` may be a function of `num_classes` and `in_chans` that makes your own network.
    Bad input raises `UserError`. A run that is stopped saves, then raises `Stopped`, or
    `KeyboardInterrupt` after Ctrl-C. The debugging options keep no run, and return None.
    """
    function = None if isinstance(model, str | None) else model
    name = model if function is None else name_of(function)
    try:
        chosen = from_keywords({"data": data, "model": name, **options})
    except OSError as error:
        raise UserError(one_line(error)) from error
    with borrowed_process():
        launch = inspect_launch()
        if launch.launcher is None:  # a launcher's limit of one thread is not the caller's wish
            launch = replace(launch, threads=min(launch.threads, torch.get_num_threads()))
        watch = StopWatch(chosen.given.get("max_minutes", 0), launch.launcher, whole_process=False)
        try:
            with contextlib.closing(watch):
                finished = train(chosen, function, launch, watch)
        except Stopped as stop:
            if stop.reason == signal.SIGINT:
                raise KeyboardInterrupt from None
            raise
    if watch.signal:  # it came too late to stop the run, and is still the caller's to act on
        signal.raise_signal(watch.signal)
    if finished is None:
        return None
    folder, values = finished
    named = chosen.given.get("model", "")
    return Result(folder.absolute(), values, function or (named if is_own(named) else None))
