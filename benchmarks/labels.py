"""Wrong labels: the share of swapped ones among as many top suspects, beside cleanlab's.

python -m benchmarks.labels

NETLIB_DATA_DIR holds suite/.
"""

import argparse
import statistics
import tempfile
from dataclasses import replace

import numpy as np
from cleanlab.count import estimate_cv_predicted_probabilities
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from benchmarks.commands import print_header, print_row
from benchmarks.suite import DATASETS
from netlib.audit.examine import examine
from netlib.audit.guesses import features_of
from netlib.base.parallel import usable_cores
from netlib.config.settings import data_folder
from netlib.runtime.job import Job
from netlib.runtime.stopping import StopWatch
from netlib.runtime.terminal import Terminal
from netlib.training.setup import Setup, index_and_settings

SWAPPED_SHARE, SEEDS, FOLDS = 0.05, (0, 1, 2), 5


def shares_found(name: str, seed: int, cache: str, job: Job) -> tuple[float, float]:
    given = {"data": str(data_folder("") / "suite" / name / "train"), "cache_dir": cache}
    index, settings = index_and_settings(given, job)
    classes, labels = np.unique([entry.label for entry in index.entries], return_inverse=True)
    chance = np.random.default_rng(seed)
    swapped = chance.choice(len(labels), round(SWAPPED_SHARE * len(labels)), replace=False)
    labels[swapped] = (labels[swapped] + chance.integers(1, len(classes), len(swapped))) % len(
        classes
    )
    entries = [
        e._replace(label=str(c)) for e, c in zip(index.entries, classes[labels], strict=True)
    ]
    setup = Setup.of(replace(index, entries=entries), settings, None, job)
    ours = [suspect.row for suspect in examine(setup, job).suspects]

    folds = min(FOLDS, max(2, np.bincount(labels).min()))
    chances = estimate_cv_predicted_probabilities(
        scale(features_of(setup, job)),
        labels,
        LogisticRegression(max_iter=500),
        cv_n_folds=folds,
        seed=seed,
    )
    theirs = np.argsort(get_label_quality_scores(labels, chances))
    one, other = (
        float(np.isin(swapped, ranked[: len(swapped)]).mean()) for ranked in (ours, theirs)
    )
    return one, other


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    job = Job(usable_cores(), StopWatch(0, None, whole_process=False))
    job.terminal = Terminal(silent=True)
    with tempfile.TemporaryDirectory() as cache:
        shares = np.array([[shares_found(n, seed, cache, job) for seed in SEEDS] for n in DATASETS])
    print_header("Ranking", *DATASETS, "Mean")
    for title, row in zip(("netlib audit", "cleanlab"), shares.mean(1).T, strict=True):
        print_row(title, *(f"{share:.1%}" for share in (*row, statistics.mean(row))))


if __name__ == "__main__":
    main()
