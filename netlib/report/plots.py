"""Curves, for the report and for comparing runs."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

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
    with _figure((11, 9 / len(panels)), target, kind) as figure:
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


def draw_range_test(
    target: IO[bytes], rates: Sequence[float], losses: Sequence[float], chosen: float
) -> None:
    """As an svg."""
    with _figure((5.5, 3), target, "svg") as figure:
        figure.subplots_adjust(bottom=0.16, top=0.97, right=0.98)
        axes = figure.subplots()
        axes.semilogx(rates, losses)
        axes.xaxis.set_major_formatter("{x:g}")  # the usual one needs the math text that is off
        axes.axvline(chosen, color="C1", label=f"chosen: {chosen:g}")
        axes.set(xlabel="learning rate", ylabel="training loss")
        axes.legend(frameon=False)


@contextlib.contextmanager
def _figure(inches: tuple[float, float], target: Path | IO[bytes], kind: str) -> Iterator[Any]:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure = Figure(figsize=inches)
        yield figure
        figure.savefig(target, format=kind)
