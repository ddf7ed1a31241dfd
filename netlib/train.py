"""A run from top to bottom, and the command around it: netlib-train, or -m netlib.train."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netlib.config.options import Options, from_arguments
from netlib.runtime.launcher import Launch, inspect_launch
from netlib.runtime.process import run_command, tune_process
from netlib.runtime.stopping import Stopped, StopWatch, how_to_go_on

if TYPE_CHECKING:
    from netlib.models.own import NetworkFunction


def train(
    options: Options, function: "NetworkFunction | None", launch: Launch, watch: StopWatch
) -> tuple[Path, dict[str, Any]] | None:
    """Start or resume a run. Gives its folder and result, or None after debugging."""
    if launch.precision:
        options.given.setdefault("precision", launch.precision)
    tune_process(launch.threads)
    # Only now, so that --help and mistakes answer at once.
    from netlib.runs import announce, debug
    from netlib.runs.opening import opened
    from netlib.runs.run import finished_result, train_and_test
    from netlib.runtime.job import Job

    with contextlib.closing(Job(launch.threads, watch)) as job:
        try:
            with opened(options, function, job) as run:
                if run.finished:
                    job.terminal.say("This run has already finished.")
                else:
                    job.terminal.say(*announce.opening(run, job))
                    if run.setup.settings.debugging:
                        debug.examine(run, options.given, job)
                        return None
                    train_and_test(run, job)
                result = finished_result(run, job)
                job.terminal.say(*announce.closing(run, result))
                return run.folder, result
        except Stopped as stop:
            job.terminal.end_progress()
            advice = how_to_go_on(None if "out" in options.given else stop.folder)
            job.terminal.say(f"Stopped by {stop}. {advice}")
            raise


def command(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    options, launch = from_arguments(arguments), inspect_launch()
    watch = StopWatch(options.given.get("max_minutes", 0), launch.launcher, whole_process=True)
    with contextlib.closing(watch):
        try:
            train(options, None, launch, watch)
        except Stopped as stop:
            return stop.exit_status
    return 0


def main() -> None:
    run_command(command)


if __name__ == "__main__":
    main()
