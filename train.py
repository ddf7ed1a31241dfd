"""Train an image classifier:  accelerate launch train.py --model resnet50 --data coil20"""

import contextlib
from collections.abc import Sequence

from netlib.launcher import inspect_launch
from netlib.options import read_options
from netlib.process import run_command, tune_process
from netlib.stopping import Stopped, StopWatch


def train(arguments: Sequence[str]) -> int:
    """Start or resume the run that `arguments` describe. Returns the exit status."""
    given = read_options(arguments)
    launch = inspect_launch()
    if launch.precision:
        given.setdefault("precision", launch.precision)

    with contextlib.closing(StopWatch(given.get("max_minutes", 0), launch.launcher)) as watch:
        tune_process(launch.threads)
        # Only now, so that --help and mistakes answer at once.
        from netlib import announce, debug, run
        from netlib.job import Job
        from netlib.plan import planned

        job, plan = Job(launch.threads, watch), None
        try:
            with planned(given, job) as plan, run.explained_failures(plan):
                if plan.finished:
                    job.terminal.say("This run has already finished.")
                    job.terminal.say(*announce.closing(plan, run.finished_result(plan, job)))
                    return 0
                job.terminal.say(*announce.opening(plan, job))
                if plan.settings.debugging:
                    return debug.examine(plan, given, job)
                result = run.train_and_test(plan, job)
                job.terminal.say(*announce.closing(plan, result))
                return 0
        except Stopped as stop:
            job.terminal.end_progress()
            job.terminal.say(f"Stopped by {stop}. {announce.how_to_go_on(plan)}")
            return stop.exit_status


def main() -> None:
    run_command(train)


if __name__ == "__main__":
    main()
