"""One run from its first step to its result."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from netlib.base.run_files import METRICS, REPORT, Point, model_file
from netlib.models.saved import read_model
from netlib.report.page import write_report
from netlib.runs import results
from netlib.runs.folder import read_result
from netlib.runs.history import History
from netlib.runs.opening import Run
from netlib.runs.tracking import Ending, Tracker
from netlib.runtime.job import Job
from netlib.runtime.stopping import Stopped
from netlib.training.assemble import assemble
from netlib.training.loop import Trainer


def train_and_test(run: Run, job: Job) -> None:
    # Before W&B's thread starts. Accelerate empties the environment for a moment while it sets up,
    # and W&B would then miss WANDB_BASE_URL and turn to its public server.
    learner, batches = assemble(run.setup, run.model, job, run.probe)
    with _tracked(run, job) as tracker:
        trainer = Trainer(run.setup, learner, batches, job, run.folder, run.identity.wandb_id)
        record = _recorder(run, trainer, tracker, job)
        with trainer.saving_on_stop():
            trainer.fit(record, run.probe)
            outcome = results.score_best(run, trainer, learner, batches.feed, job)
        with job.together(slow=True):
            if job.is_main:
                _publish(run, trainer, outcome, record, tracker, job)


def finished_result(run: Run, job: Job) -> dict[str, Any]:
    """result.json, in every process."""
    result = {}
    with job.together(slow=True):
        if job.is_main:
            result = read_result(run.folder)
            if run.finished:  # some time ago, so its model may not be whole any more
                read_model(model_file(run.folder))
            results.drop_checkpoints(run.folder)
    return job.from_main(result)


def _publish(
    run: Run,
    trainer: Trainer,
    outcome: results.Outcome,
    record: Callable[[Point], None],
    tracker: Tracker,
    job: Job,
) -> None:
    results.write_model_and_predictions(run, outcome)
    setup, result, history = run.setup, outcome.result, trainer.progress.history
    scores = {f"test/{key}": result[f"test_{key}"] for key in setup.task.logged}
    record({"step": trainer.progress.step, **scores})
    pictures = {}
    if setup.settings.report:
        content = setup.dataset, setup.task, run.model, outcome.logits, result, history
        try:
            pictures = write_report(run.folder / REPORT, setup.settings, *content, job.device)
        except Exception as error:  # the model and the result matter more than any picture
            job.terminal.notice(f"The report could not be drawn: {type(error).__name__}: {error}")
    measures = (
        f"{split}_{key}" for split in ("test", "val") for key in ("accuracy", setup.task.measure)
    )
    summary = {key: result[key] for key in (*measures, "test_count", "best_epoch")}
    tracker.end(Ending(summary=summary, pictures=pictures))
    results.mark_finished(run.folder, trainer, outcome)


def _recorder(run: Run, trainer: Trainer, tracker: Tracker, job: Job) -> Callable[[Point], None]:
    if not job.is_main:
        return lambda point: None
    return History(run.folder / METRICS, trainer.progress.history, tracker.log).add


@contextlib.contextmanager
def _tracked(run: Run, job: Job) -> Iterator[Tracker]:
    settings = run.setup.settings if job.is_main else replace(run.setup.settings, wandb="disabled")
    tracker = Tracker(settings, run.folder, run.identity.wandb_id, job.terminal.notice)
    try:
        yield tracker
    except BaseException as error:
        # A sweep would start a preempted run again, and --max-minutes would stop it again.
        planned = isinstance(error, Stopped) and not error.exit_status
        preempted = isinstance(error, Stopped) and not planned
        tracker.end(Ending(exit_code=int(not planned), preempted=preempted))
        raise
    finally:
        job.terminal.end_progress()
        tracker.wait(stopping=job.watch.reason)
