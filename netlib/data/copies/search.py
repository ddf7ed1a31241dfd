"""Nearest neighbours among unit vectors, without comparing all pairs."""

import math

import numpy as np

EXACT_UP_TO = 1024  # vectors
CELLS_PER_ROOT, SEARCHED_CELLS = 3, 6


class Neighbours:
    def __init__(self, stored: np.ndarray) -> None:
        import faiss

        width = stored.shape[1]
        flat = faiss.IndexFlatIP(width)
        self._index: faiss.Index = flat
        if len(stored) > EXACT_UP_TO:
            # Cells around a sample serve nearly as well as trained ones, and cost nothing to make.
            cells = round(CELLS_PER_ROOT * math.sqrt(len(stored)))
            flat.add(stored[np.random.default_rng(0).choice(len(stored), cells, replace=False)])
            self._index = faiss.IndexIVFFlat(flat, width, cells, faiss.METRIC_INNER_PRODUCT)
            self._index.nprobe = SEARCHED_CELLS
        self._index.add(stored)

    def of(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each, the `count` highest cosines and their rows; -1 where there are too few."""
        cosines, rows = self._index.search(queries, count)
        return cosines.clip(-1), rows
