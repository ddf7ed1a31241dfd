"""An audit's three files, and its lines on the terminal."""

from pathlib import Path

from netlib.audit.examine import Findings
from netlib.base.cells import write_table
from netlib.base.errors import UserError
from netlib.base.files import check_writable, make_folder
from netlib.base.run_files import AUDIT, COPIES, SUSPECTS
from netlib.report.templates import showing, write_page
from netlib.runtime.terminal import table
from netlib.training.setup import Setup


def claim(folder: Path) -> None:
    """Before any work. An earlier list of suspects may hold hours of the user's own judgement."""
    check_writable(folder)
    if found := [name for name in (AUDIT, SUSPECTS, COPIES) if (folder / name).exists()]:
        raise UserError(f"{folder} already holds {found[0]}. Choose another --out, or remove it.")


def write_audit(folder: Path, setup: Setup, findings: Findings) -> None:
    dataset, index = setup.dataset, setup.dataset.index
    make_folder(folder)
    title = f"Audit of {Path(setup.settings.data).name}"
    content = {"classes": dataset.classes, "layout": index.layout, "shown": showing(dataset)}
    write_page(folder / AUDIT, "audit.html", title, found=findings, **content)
    suspects = (
        (index.path(row), index.entries[row].label, suggested, f"{score:.6f}")
        for row, suggested, score in findings.suspects
    )
    write_table(folder / SUSPECTS, ("path", "label", "suggested", "score"), suspects)
    copies = (
        (index.path(row), str(number), dataset.split_of(row))
        for number, family in enumerate(findings.copies, 1)
        for row in family
    )
    write_table(folder / COPIES, ("path", "group", "split"), copies)


def summary(folder: Path, findings: Findings) -> list[str]:
    counts = [(title, f"{count:,}") for title, count in findings.counts.items()]
    return [*table((f"In {findings.count:,} images", "Found"), counts), f"See {folder / AUDIT}"]
