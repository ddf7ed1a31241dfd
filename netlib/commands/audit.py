"""netlib audit: the flaws of labelled images, as one page and two tables."""

import contextlib
from argparse import Namespace

from netlib.audit.examine import examine
from netlib.audit.output import claim, summary, write_audit
from netlib.config.idle import idle_reading, object_to
from netlib.config.options import Options
from netlib.config.settings import FIELDS
from netlib.config.values import converted
from netlib.runtime.job import Job
from netlib.runtime.launcher import inspect_launch
from netlib.runtime.stopping import Stopped, StopWatch
from netlib.training.setup import Setup, index_and_settings


def run(options: Namespace) -> int:
    texts = {name: text for name, text in vars(options).items() if name in FIELDS and text}
    given = {name: converted(name, str(text)) for name, text in texts.items() if name != "out"}
    folder = options.out.expanduser()
    with (
        contextlib.closing(StopWatch(0, None, whole_process=True)) as watch,
        contextlib.closing(Job(inspect_launch().threads, watch)) as job,
    ):
        object_to(idle_reading(given), Options(given, frozenset(given)), job.terminal.notice)
        claim(folder)
        try:
            index, settings = index_and_settings(given | {"near_copies": True}, job)
            setup = Setup.of(index, settings, None, job, scored=False)
            findings = examine(setup, job)
        except Stopped as stop:
            return stop.exit_status
        write_audit(folder, setup, findings)
        job.terminal.say(*summary(folder, findings))
    return 0
