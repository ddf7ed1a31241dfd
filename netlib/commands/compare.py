"""netlib compare: finished runs side by side, the best on validation first."""

import statistics
from argparse import Namespace
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from netlib.base.errors import UserError, first_few
from netlib.base.files import atomic
from netlib.base.run_files import METRICS, RESULT
from netlib.config.settings import FIELDS, FREE
from netlib.report.plots import Curve, draw_curves
from netlib.runs.folder import Identity, read_identity, read_result
from netlib.runs.history import read_history
from netlib.runtime.terminal import Terminal, printable, table
from netlib.tasks.answers import MEASURES

HEADER = ("Run", "Val", "Test", "95% interval", "Test set", "Parameters", "Time", "Memory")
PLOT_KINDS = ("svg", "png", "pdf")
COMPARED = [name for name in FIELDS if name not in FREE - {"data"}]
REPEATED = ("seed", "fold")


class Finished(NamedTuple):
    folder: Path
    result: dict[str, Any]
    identity: Identity | None

    @property
    def settings(self) -> dict[str, Any]:
        return self.identity.settings if self.identity else {"model": self.result["model"]}

    @property
    def measure(self) -> str:
        return MEASURES[self.result["task"]][0]

    def score(self, split: str) -> float:
        return float(self.result[f"{split}_{self.measure}"])


def run(options: Namespace) -> int:
    kind = options.plot.suffix.lower().lstrip(".")
    if kind not in PLOT_KINDS:
        raise UserError(f"--plot takes a name that ends in one of: {', '.join(PLOT_KINDS)}.")
    folders = {folder.resolve(): folder for folder in options.runs}.values()
    unfinished = [path for path in folders if path.is_dir() and not (path / RESULT).exists()]
    finished = [folder for folder in folders if folder not in unfinished]
    runs = [Finished(f, read_result(f), read_identity(f)) for f in finished or folders]
    # Never by the test score: the winner's would then be too good to be true.
    runs.sort(key=lambda run: -run.score("val"))
    if len({run.measure for run in runs}) > 1:
        raise UserError(
            "Single-label and multi-label runs have no score in common. Compare each kind."
        )

    terminal = Terminal()
    terminal.say(*_table(runs))
    if unfinished:
        terminal.notice(f"Left out, as not finished: {first_few([*map(str, unfinished)])}.")
    if len({run.result["test_fingerprint"] for run in runs}) > 1:
        terminal.notice(
            "The test sets differ: runs with another number were scored on other images."
        )
    for group in _repeats(runs):
        terminal.say(*_summary(group))

    histories = {printable(str(run.folder)): read_history(run.folder / METRICS) for run in runs}
    panels = {
        f"Validation {title}": [
            Curve(name, points, f"val/{key}") for name, points in histories.items()
        ]
        for key, title in (MEASURES[runs[0].result["task"]], ("loss", "loss"))
    }
    with atomic(options.plot) as scratch:
        draw_curves(panels, scratch, kind)
    terminal.say(f"Plot: {options.plot}")
    return 0


def _table(runs: Sequence[Finished]) -> list[str]:
    test_sets = list(dict.fromkeys(run.result["test_fingerprint"] for run in runs))
    varied = [
        name
        for name in COMPARED
        if len({run.settings[name] for run in runs if name in run.settings}) > 1
    ]
    rows = [
        (
            str(run.folder),
            f"{run.score('val'):.2%}",
            f"{run.score('test'):.2%}",
            "{:.1%} to {:.1%}".format(
                *result.get(f"{run.measure}_interval", result["test_interval"])
            ),
            f"#{test_sets.index(result['test_fingerprint']) + 1}",
            f"{result['parameters']:,}",
            f"{result['seconds']:.0f} s",
            f"{result['peak_memory_gb']:.1f} GB",
            *(_shown(run.settings.get(name, "")) for name in varied),
        )
        for run, result in ((run, run.result) for run in runs)
    ]
    return table((*HEADER, *varied), rows)


def _shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value) or "-"


def _repeats(runs: Sequence[Finished]) -> list[list[Finished]]:
    """Runs of one command but for seed or fold, the best on validation first.

    What the recipe chose for them may differ, because it goes by the images of each split.
    """
    groups: dict[Hashable, dict[Hashable, Finished]] = defaultdict(dict)
    for run in runs:
        if run.identity:
            asked = {"data", "model", "effort", *run.identity.given}.difference(REPEATED)
            command = [run.settings[name] if name in asked else None for name in COMPARED]
            # The same seed and fold again is no new sample, and would shrink the spread.
            repeat = tuple(run.settings[name] for name in REPEATED)
            groups[*command, run.identity.found_lr].setdefault(repeat, run)
    repeated = ([*group.values()] for group in groups.values() if len(group) > 1)
    return sorted(repeated, key=lambda group: -statistics.mean(_scores(group, "val")))


def _summary(group: Sequence[Finished]) -> list[str]:
    folds = {run.settings["fold"] for run in group} - {""}
    seeds = {run.settings["seed"] for run in group}
    totals = {int(fold.partition("/")[2]) for fold in folds}
    kinds = "seeds or folds"
    if len(folds) == len(group) and len(seeds) == len(totals) == 1:
        kinds = f"of {totals.pop()} folds"
    elif len(seeds) == len(group) and not folds:
        kinds = "seeds"
    first = min(run.folder for run in group)
    lines = [f"{group[0].result['model']} over {len(group)} {kinds} ({first} and its repeats):"]
    for split in ("val", "test"):
        scores = _scores(group, split)
        lines.append(
            f"  {split:4}  mean {statistics.mean(scores):.2%}, standard deviation "
            f"{statistics.stdev(scores):.2%}, from {min(scores):.2%} to {max(scores):.2%}"
        )
    return lines


def _scores(group: Sequence[Finished], split: str) -> list[float]:
    return [run.score(split) for run in group]
