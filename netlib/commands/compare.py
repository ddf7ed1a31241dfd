"""netlib compare: finished runs side by side."""

import statistics
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any

from netlib.base.errors import UserError, first_few
from netlib.base.files import atomic
from netlib.base.run_files import METRICS, RESULT
from netlib.config.settings import FREE
from netlib.report.plots import Curve, draw_curves
from netlib.runs.folder import read_identity, read_result
from netlib.runs.history import read_history
from netlib.runtime.terminal import Terminal, printable, table

HEADER = (
    "Run",
    "Model",
    "Parameters",
    "Epochs",
    "Accuracy",
    "95% interval",
    "Time",
    "Memory",
    "Test set",
)
PLOT_KINDS = ("svg", "png", "pdf")


def run(options: Namespace) -> int:
    kind = options.plot.suffix.lower().lstrip(".")
    if kind not in PLOT_KINDS:
        raise UserError(f"--plot takes a name that ends in one of: {', '.join(PLOT_KINDS)}.")
    folders = {folder.resolve(): folder for folder in options.runs}.values()
    unfinished = [path for path in folders if path.is_dir() and not (path / RESULT).exists()]
    finished = [folder for folder in folders if folder not in unfinished]
    results = {folder: read_result(folder) for folder in finished or folders}
    test_sets = list(dict.fromkeys(result["test_fingerprint"] for result in results.values()))
    rows = [
        (str(folder), *_cells(result), f"#{test_sets.index(result['test_fingerprint']) + 1}")
        for folder, result in results.items()
    ]
    terminal = Terminal()
    terminal.say(*table(HEADER, rows))
    if unfinished:
        terminal.notice(f"Left out, as not finished: {first_few([*map(str, unfinished)])}.")
    if len(test_sets) > 1:
        terminal.notice(
            "The test sets differ: runs with another number were scored on other images."
        )
    for line in _repeats(results):
        terminal.say(line)

    histories = {printable(str(folder)): read_history(folder / METRICS) for folder in results}
    panels = {
        f"Validation {key}": [
            Curve(name, points, f"val/{key}") for name, points in histories.items()
        ]
        for key in ("accuracy", "loss")
    }
    with atomic(options.plot) as scratch:
        draw_curves(panels, scratch, kind)
    terminal.say(f"Plot: {options.plot}")
    return 0


def _cells(result: dict[str, Any]) -> tuple[str, ...]:
    return (
        result["model"],
        f"{result['parameters']:,}",
        str(result["epochs"]),
        f"{result['test_accuracy']:.2%}",
        "{:.1%} to {:.1%}".format(*result["test_interval"]),
        f"{result['seconds']:.0f} s",
        f"{result['peak_memory_gb']:.1f} GB",
    )


def _repeats(results: dict[Path, dict[str, Any]]) -> list[str]:
    """Mean and spread of runs that differ only in seed or fold."""
    groups = defaultdict(list)
    for folder, result in results.items():
        if identity := read_identity(folder):
            varied = FREE - {"data"} | {"seed", "fold"}
            same = tuple(item for item in identity.settings.items() if item[0] not in varied)
            groups[same].append((folder, result))
    lines = []
    for members in groups.values():
        if len(members) > 1:
            scores = [result["test_accuracy"] for _, result in members]
            lines.append(
                f"{members[0][1]['model']} over {len(members)} seeds or folds ({members[0][0]} and "
                f"its repeats): mean {statistics.mean(scores):.2%}, standard deviation "
                f"{statistics.stdev(scores):.2%}, from {min(scores):.2%} to {max(scores):.2%}"
            )
    return lines
