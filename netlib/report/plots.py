"""Curves over epochs, for the report and for comparing runs."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from netlib.base.run_files import Point

STYLE = {
    "text.parse_math": False,  # a name such as $a$ stays text
    "svg.fonttype": "none",  # and the viewer's fonts draw it, in any script
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


class Curve(NamedTuple):
    name: str
    history: Sequence[Point]
    key: str


def draw_curves(panels: dict[str, list[Curve]], target: Path | IO[bytes], kind: str) -> None:
    """One panel per title, side by side, as an image of the given kind, such as svg or png."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure = Figure(figsize=(11, 9 / len(panels)))
        figure.subplots_adjust(left=0.06, right=0.99, bottom=0.15, top=0.9, wspace=0.25)
        for axes, (title, curves) in zip(
            figure.subplots(1, len(panels)), panels.items(), strict=True
        ):
            lines = []
            for _, history, key in curves:
                points = [(p["epoch"], p[key]) for p in history if p.get(key) is not None]
                marker = "o" if key.startswith("val") and len(points) < 40 else ""
                lines += axes.plot(
                    *list(zip(*points, strict=True)) or ([], []), marker=marker, ms=3
                )
            axes.set_title(title, y=1.0)
            axes.set_xlabel("epoch")
            if len(curves) > 1:
                axes.legend(lines, [curve.name for curve in curves], frameon=False)
        figure.savefig(target, format=kind)
