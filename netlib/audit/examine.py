"""All that an audit finds in a dataset."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from netlib.audit import oddities
from netlib.audit.classes import Confusion, Shortcut, confused, shortcuts
from netlib.audit.guesses import AT_ONCE, features_of, held_out_logits
from netlib.base.errors import UserError
from netlib.base.observer import SILENT
from netlib.config.transfer import MOST_PROBED_CLASSES
from netlib.data.dataset import Dataset, label_rows, readable_rows
from netlib.data.decode import Header
from netlib.data.index import Skipped
from netlib.data.order import first_of_each_class
from netlib.data.split import units_of
from netlib.runtime.job import Job
from netlib.tasks.task import Task
from netlib.training.setup import Setup

DOUBTFUL = 0.5  # the chance that a label is wrong, from which it is listed
DIRECTIONS, EXAMPLES = 128, 3
SHORTCUT_SAMPLE = 20_000


class Suspect(NamedTuple):
    row: int
    suggested: str
    score: float


@dataclass(frozen=True)
class Findings:
    """Images are rows of the index. Each list has the worst first."""

    count: int
    shortcuts: list[Shortcut]
    disputed: list[list[int]]
    suspects: list[Suspect]
    confused: list[Confusion]
    examples: dict[int, list[int]]  # by class
    copies: list[list[int]]
    doubtful: list[list[int]]
    outliers: list[int]
    blank: list[int]
    tiny: list[int]
    skipped: list[Skipped]

    @property
    def counts(self) -> dict[str, int]:
        return {
            "Shortcuts": len(self.shortcuts),
            "Copies with different labels": len(self.disputed),
            "Doubtful labels": len(self.suspects),
            "Classes that are hard to tell apart": len(self.confused),
            "Groups of copies": len(self.copies),
            "Alike, but not grouped": len(self.doubtful),
            "Outliers": len(self.outliers),
            "Blank images": len(self.blank),
            "Tiny images": len(self.tiny),
            "Files left out": len(self.skipped),
        }


def examine(setup: Setup, job: Job) -> Findings:
    """Every split counts, and so do the copies that training drops."""
    dataset, task = setup.dataset, setup.task
    images, index = dataset.images, dataset.index
    if len(dataset.classes) > MOST_PROBED_CLASSES:
        raise UserError(f"An audit takes up to {MOST_PROBED_CLASSES:,} classes.")
    labels, rows, _ = label_rows(index, readable_rows(images, SILENT)[0], dataset.classes, SILENT)
    kinds = index.kinds().codes
    families = _families(dataset, rows)
    # One image stands for its copies, which would otherwise vouch for each other's label.
    stands_for = np.arange(len(index.entries))
    for family in families:
        stands_for[family] = family[0]
    distinct, places = np.unique(stands_for[rows], return_inverse=True)

    features = features_of(setup, job)
    logits = held_out_logits(features, distinct, labels[distinct], kinds[distinct], task)
    copies = sorted(families, key=len, reverse=True)
    pairs = [] if index.multi_label else confused(labels[distinct], logits.argmax(1).numpy())
    examples = defaultdict(list)
    for row in first_of_each_class(distinct, labels, EXAMPLES).tolist() if pairs else ():
        examples[int(labels[row])].append(row)
    sample = distinct[:: 1 + len(distinct) // SHORTCUT_SAMPLE]
    return Findings(
        count=len(rows),
        shortcuts=shortcuts(task.indicators(labels[sample]).numpy(), _properties(dataset, sample)),
        disputed=[f for f in copies if len({index.entries[row].label for row in f}) > 1],
        suspects=_suspects(task, logits[places], labels[rows], rows),
        confused=pairs,
        examples=examples,
        copies=copies,
        doubtful=dataset.copies.doubtful,
        outliers=distinct[oddities.outliers(_projected(features, distinct))].tolist(),
        blank=np.intersect1d(oddities.blank(images.thumbnails), rows).tolist(),
        tiny=rows[oddities.tiny(images.areas[rows])].tolist(),
        skipped=dataset.skipped,
    )


def _families(dataset: Dataset, rows: np.ndarray) -> list[list[int]]:
    """Of exact copies and near ones. A group of the user's, such as a patient, is none."""
    units = units_of(dataset.images.digests[rows], dataset.copies.among(rows))
    return [rows[unit].tolist() for unit in units]


def _suspects(task: Task, logits: Tensor, labels: np.ndarray, rows: np.ndarray) -> list[Suspect]:
    """With several labels to an image, the most doubtful of its yeses and noes counts."""
    doubts = (task.indicators(labels) - task.probabilities(logits.double())).abs().amax(1).numpy()
    listed = np.argsort(-doubts, kind="stable")[: (doubts > DOUBTFUL).sum()]
    others = logits[listed]
    if labels.ndim == 1:  # the given class may still be the likeliest
        others[range(len(listed)), labels[listed]] = -np.inf
    found = zip(
        rows[listed].tolist(), task.answers(others)[0], doubts[listed].tolist(), strict=True
    )
    return [*map(Suspect._make, found)]


def _projected(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Standardised and projected at random, which keeps distances at a fraction of the size."""
    sample = features[rows[:: 1 + len(rows) // AT_ONCE]]
    centre, spread = sample.mean(0), np.sqrt(sample.var(0) + np.median(sample.var(0))) + 1e-9
    projection = np.random.default_rng(0).standard_normal((len(centre), DIRECTIONS), np.float32)
    parts = (features[rows[at : at + AT_ONCE]] for at in range(0, len(rows), AT_ONCE))
    return np.concatenate([(part - centre) / spread @ projection for part in parts])


def _properties(
    dataset: Dataset, rows: np.ndarray
) -> dict[str, tuple[Sequence[float | str], Sequence[str]]]:
    names, areas = dataset.index.names(rows.tolist()), dataset.images.areas[rows].tolist()
    headers = [dataset.index.pictures.header(name) or Header(1, 0) for name in names]
    sides = [
        (area // header.side, header.side) for area, header in zip(areas, headers, strict=True)
    ]
    sizes = [f"{long} x {short} px" for long, short in sides]
    types = [os.path.splitext(name)[1].lower().replace("jpeg", "jpg") for name in names]
    colours = ["grey" if header.channels == 1 else "colour" for header in headers]
    return {
        "image size": (areas, sizes),
        "shape": ([round(long / short, 2) for long, short in sides], sizes),
        "file type": (types, types),
        "colour mode": (colours, colours),
    }
