"""One run from plan to result, and what becomes of it when it is cut short."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from netlib import announce, results
from netlib.hardware import is_out_of_memory
from netlib.history import History, Point
from netlib.job import Job, is_lost_peer
from netlib.plan import Plan
from netlib.process import RankError
from netlib.report import write_report
from netlib.run_folder import METRICS, read_result
from netlib.stopping import Stopped
from netlib.tracking import Ending, Tracker
from netlib.training.assemble import assemble
from netlib.training.loop import Trainer


def train_and_test(plan: Plan, job: Job) -> dict[str, Any]:
    with _tracked(plan, job) as tracker:
        learner, batches = assemble(plan, job)
        trainer = Trainer(plan, learner, batches, job)
        record = _recorder(plan, trainer, tracker, job)
        with trainer.saving_on_stop():
            trainer.fit(record)
            outcome = results.score_best(plan, trainer, learner, batches.source, job)
        with job.together(slow=True):
            if job.is_main:
                _publish(plan, trainer, outcome, record, tracker, job)
    return outcome.result


def finished_result(plan: Plan, job: Job) -> dict[str, Any]:
    result = {}
    with job.together():
        if job.is_main:
            result = read_result(plan.folder)
            results.drop_checkpoints(plan)  # a kill may have come just after result.json
    return job.from_main(result)


def _publish(
    plan: Plan,
    trainer: Trainer,
    outcome: results.Outcome,
    record: Callable[[Point], None],
    tracker: Tracker,
    job: Job,
) -> None:
    results.write_model_and_predictions(plan, outcome)
    result, history = outcome.result, trainer.progress.history
    scores = {
        f"test/{key}": result[f"test_{key}"] for key in ("accuracy", "balanced_accuracy", "loss")
    }
    record({"step": trainer.progress.step, **scores})
    pictures = {}
    if plan.settings.report:
        try:
            pictures = write_report(plan, outcome, history, job.device)
        except Exception as error:  # the model and the result matter more than any picture
            job.terminal.notice(f"The report could not be drawn: {type(error).__name__}: {error}")
    summary = {
        key: result[key] for key in ("test_accuracy", "test_count", "val_accuracy", "best_epoch")
    }
    tracker.end(Ending(summary=summary, pictures=pictures))
    results.mark_finished(plan, trainer, outcome)


def _recorder(plan: Plan, trainer: Trainer, tracker: Tracker, job: Job) -> Callable[[Point], None]:
    if not job.is_main:
        return lambda point: None
    return History(plan.folder / METRICS, trainer.progress.history, tracker.log).add


@contextlib.contextmanager
def _tracked(plan: Plan, job: Job) -> Iterator[Tracker]:
    settings = plan.settings if job.is_main else replace(plan.settings, wandb="disabled")
    tracker = Tracker(settings, plan.folder, plan.identity.wandb_id, job.terminal.notice)
    try:
        yield tracker
    except BaseException as error:
        tracker.end(Ending(exit_code=1, preempted=isinstance(error, Stopped)))
        raise
    finally:
        job.terminal.end_progress()
        tracker.wait(stopping=job.watch.reason)


@contextlib.contextmanager
def explained_failures(plan: Plan) -> Iterator[None]:
    """Turn the failures of hardware and of other processes into advice."""
    settings = plan.settings
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise RankError(
                f"Out of memory at --batch-size {settings.batch_size}. Try --accumulate "
                f"{2 * settings.accumulate}, which keeps the batch and the run, or --batch-size "
                f"{max(2, settings.batch_size // 2)} or a smaller --image-size in a new run."
            ) from None
        if is_lost_peer(error):
            lost = "Another process of this job died or stopped answering."
            raise RankError(f"{lost} {announce.how_to_go_on(plan)}") from None
        raise
