"""The training loop: steps, validation, history and checkpoints. It can stop at any step."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from netlib.base.errors import UserError
from netlib.base.run_files import CHECKPOINTS, Point
from netlib.config.settings import Settings
from netlib.data.batches import TrainingBatches
from netlib.inference.scorer import Scorer
from netlib.runtime.hardware import peak_memory_gb
from netlib.runtime.job import Job
from netlib.runtime.stopping import Stopped
from netlib.runtime.team import Poll
from netlib.tasks.answers import NotFinite
from netlib.tasks.intervals import wilson_interval
from netlib.training.checkpoints import Checkpoints, migrated, newest_whole
from netlib.training.learner import Learner
from netlib.training.optimizers import learning_rate
from netlib.training.probe import Probe
from netlib.training.progress import Progress
from netlib.training.setup import Setup

NON_FINITE_POINTS = 2  # in a row, since fp16 may overflow once and recover


class _Diverged(Exception):
    pass


class Trainer:
    def __init__(
        self,
        setup: Setup,
        learner: Learner,
        batches: TrainingBatches,
        job: Job,
        folder: Path,
        run_id: str,
    ) -> None:
        """It goes on from the newest checkpoint in `folder`, which must be of this run."""
        self._setup, self._learner, self._batches, self._job = setup, learner, batches, job
        self._settings, self._folder, self._run_id = setup.settings, folder, run_id
        self._steps_per_epoch = batches.order.steps_per_epoch
        self._val_labels = setup.dataset.labels[setup.dataset.rows["val"]]
        self.progress = Progress()
        self.best: dict[str, Tensor] = {}
        self._restore()
        self._earlier_seconds = self.progress.seconds
        weights = sum(tensor.nbytes for tensor in learner.network.state_dict().values())
        minutes = self._settings.checkpoint_minutes
        self._checkpoints = Checkpoints(folder / CHECKPOINTS, minutes, 4 * weights)
        self._poll = Poll(job)
        self._announced_at = time.monotonic()
        self._timed_from, self._timed_images = time.perf_counter(), 0

    def fit(self, record: Callable[[Point], None], probe: Probe) -> None:
        """Train to the last epoch or to an early stop, passing on each point of the history."""
        self._record = record
        progress, terminal = self.progress, self._job.terminal
        patience = self._settings.patience or math.inf
        if not self.best and not progress.step and (self._settings.probe or self._settings.inherit):
            self._validate_start(probe)
        try:
            while progress.epochs < self._settings.epochs and not progress.diverged_at:
                if progress.epochs_without_gain >= patience:
                    terminal.say(f"Stopped early: no better score in {patience} epochs.")
                    break
                self._train_to_epoch_end()
                self._validate()
                self._stop_or_save(epoch_ended=True)
        except (_Diverged, NotFinite):
            progress.diverged_at = progress.step
        terminal.end_progress()
        if progress.diverged_at:
            self._explain_divergence()

    @contextlib.contextmanager
    def saving_on_stop(self) -> Iterator[None]:
        try:
            yield
        except Stopped:
            self._save()
            self._job.terminal.say(f"Saved at step {self.progress.step}.")
            raise

    def measure(self) -> None:
        """Bring the time and memory in `progress` up to date."""
        self.progress.seconds = self._earlier_seconds + self._job.watch.seconds()
        peak = peak_memory_gb(self._job.device)
        self.progress.peak_memory_gb = max(self.progress.peak_memory_gb, peak)

    def _train_to_epoch_end(self) -> None:
        progress, settings = self.progress, self._settings
        end = (progress.epochs + 1) * self._steps_per_epoch
        self._learner.network.train()
        self._timed_from, self._timed_images = time.perf_counter(), 0
        for batch in self._batches.between(progress.step, end):
            self._learner.step(batch, progress.step, self._rate(progress.step))
            progress.step += 1
            progress.images += batch.size
            self._timed_images += batch.size
            if progress.step % settings.log_every == 0 and progress.step < end:
                self._log(self._training_point())
            total = settings.epochs * self._steps_per_epoch
            self._job.terminal.progress("Training", progress.step, total)
            self._stop_or_save(epoch_ended=False)

    def _validate_start(self, probe: Probe) -> None:
        """As epoch 0, so that the run cannot end below where it began."""
        settings, task = self._settings, self._setup.task
        if settings.probe:
            weight, bias, logits, _ = probe.head
            self._learner.set_head(weight, bias)
            scores = self._judge(logits)
        else:
            scores = self._val_scores()
        self.progress.record_start(task.merit(scores), scores["loss"], scores["accuracy"])
        self._keep_best(scores)
        if settings.probe:
            self._learner.set_head(settings.head_start * weight, settings.head_start * bias)
        self._log({"step": 0, "epoch": 0, **{f"val/{key}": scores[key] for key in task.logged}})
        self._job.terminal.say(f"Before tuning  val {task.brief(scores)}")

    def _val_scores(self) -> dict[str, Any]:
        network, settings = self._learner.for_scoring(), self._settings
        scorer = Scorer(network, self._job, settings.precision, settings.image_size)
        return scorer.judged(self._batches.feed, self._setup.dataset.rows["val"], self._judge)

    def _judge(self, logits: Tensor) -> dict[str, Any]:
        task, labels = self._setup.task, self._val_labels
        return task.scores(logits, labels) | {"temperature": task.temperature(logits, labels)}

    def _validate(self) -> None:
        progress, task = self.progress, self._setup.task
        self._collect_tally()
        speed = self._speed()
        scores = self._val_scores()
        merit, count = task.merit(scores), len(self._val_labels)
        reach = (
            wilson_interval(merit * count, count)[1] if self._settings.keep == "latest" else None
        )
        if progress.record_validation(merit, scores["loss"], scores["accuracy"], reach):
            self._keep_best(scores)
        point = self._training_point() | speed | {f"val/{key}": scores[key] for key in task.logged}
        self._log(point)
        # Dozens of instant epochs would scroll the notices away.
        slow = time.monotonic() - self._announced_at > 1
        if slow or progress.epochs <= 10 or progress.epochs % 10 == 0:
            self._job.terminal.say(_epoch_line(point, self._settings.epochs, task.brief(scores)))
            self._announced_at = time.monotonic()

    def _keep_best(self, scores: dict[str, Any]) -> None:
        self.progress.temperature = scores["temperature"]
        weights = self._learner.for_scoring().state_dict()
        if not self.best:
            self.best = {name: tensor.clone() for name, tensor in weights.items()}
        for name, tensor in weights.items():
            self.best[name] = self.best[name].to(tensor.device).copy_(tensor)

    def _rate(self, step: int) -> float:
        return learning_rate(self._settings, step, self._steps_per_epoch)

    def _collect_tally(self) -> None:
        loss, right = self._learner.take_tally()
        self.progress.loss += loss
        self.progress.right += right

    def _speed(self) -> Point:
        now, images = time.perf_counter(), self._timed_images
        speed = round(images / (now - self._timed_from), 1) if images else None
        self._timed_from, self._timed_images = now, 0
        return {"images_per_second": speed}

    def _training_point(self) -> Point:
        self._collect_tally()
        progress = self.progress
        finite = math.isfinite(progress.loss)
        progress.non_finite_points = 0 if finite else progress.non_finite_points + 1
        if progress.non_finite_points >= NON_FINITE_POINTS:
            raise _Diverged
        point: Point = {
            "step": progress.step,
            "epoch": round(progress.step / self._steps_per_epoch, 4),
            "train/loss": progress.loss / progress.images if finite else None,
            "train/accuracy": progress.right / progress.images,
            "lr": self._rate(progress.step - 1),
            "memory_gb": round(peak_memory_gb(self._job.device), 3),
        }
        progress.loss, progress.right, progress.images = 0.0, 0.0, 0
        return point | self._speed()

    def _log(self, point: Point) -> None:
        self.progress.history.append(point)
        self._record(point)

    def _explain_divergence(self) -> None:
        progress, settings = self.progress, self._settings
        other = ", --precision bf16" if settings.precision == "fp16" else ""
        event = f"The loss is not finite at step {progress.diverged_at}"
        advice = f"In a new run, try --lr {min(0.01, settings.lr / 10):g}{other} or --clip-grad 1."
        if not self.best:
            raise UserError(f"{event}. {advice}")
        kept = f"Training ends here, with the weights of {kept_name(settings, progress.best_epoch)}"
        self._job.terminal.notice(f"{event}: the run diverged. {kept}. {advice}")

    def _stop_or_save(self, epoch_ended: bool) -> None:
        due = self._job.is_main and self._checkpoints.due(epoch_ended)
        reason, save = self._poll.ask(self._job.watch.reason(), int(due), now=epoch_ended)
        if reason:
            raise Stopped(reason)
        if save:
            self._save()

    def _save(self) -> None:
        self._collect_tally()
        self.measure()
        with self._job.together():
            if self._job.is_main:
                state = self._learner.state() | {
                    "best": self.best,
                    "progress": asdict(self.progress),
                }
                state |= {"seed": self._settings.seed, "wandb_id": self._run_id}
                self._checkpoints.save(self.progress.step, state)

    def _restore(self) -> None:
        job = self._job
        state: dict[str, Any] | None = None
        with job.together(slow=True):
            if job.is_main:
                state = newest_whole(self._folder / CHECKPOINTS, job.terminal.notice)
            if state and state["wandb_id"] != self._run_id:
                raise UserError(f"The checkpoint in {self._folder} belongs to another run.")
        if state := job.from_main(state):
            self._learner.restore(migrated(state, self._learner.network, self._settings))
            self.best, self.progress = state["best"], Progress(**state["progress"])
            job.terminal.say(f"Resuming from step {self.progress.step}.")


def kept_name(settings: Settings, epoch: int) -> str:
    return f"epoch {epoch}" if epoch else "the probe" if settings.probe else "the earlier run"


def _epoch_line(point: dict[str, Any], epochs: int, val: str) -> str:
    loss = math.nan if point["train/loss"] is None else point["train/loss"]
    line = f"Epoch {point['epoch']:.0f}/{epochs}  loss {loss:.3f}  val {val}"
    speed = point["images_per_second"]
    return f"{line}  {speed:,.0f} images/s" if speed else line
