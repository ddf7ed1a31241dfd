"""Nearest neighbours among unit vectors, without comparing all pairs."""

import numpy as np

EXACT_UP_TO = 1024  # vectors
CELL_SIZE, SEARCHED_CELLS = 20, 5


class Neighbours:
    def __init__(self, stored: np.ndarray) -> None:
        import faiss

        width = stored.shape[1]
        self._index: faiss.Index = faiss.IndexFlatIP(width)
        if len(stored) > EXACT_UP_TO:
            # Cells around a sample serve nearly as well as trained ones, and cost nothing to make.
            # Their centres are searched the same way, so the cost grows with the logarithm.
            cells = 1 + len(stored) // CELL_SIZE
            sample = np.random.default_rng(0).choice(len(stored), cells, replace=False)
            centres = Neighbours(stored[sample])._index
            self._index = faiss.IndexIVFFlat(centres, width, cells, faiss.METRIC_INNER_PRODUCT)
            self._index.nprobe = SEARCHED_CELLS
        self._index.add(stored)

    def of(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each, the `count` highest cosines and their rows; -1 where there are too few."""
        cosines, rows = self._index.search(queries, count)
        return cosines.clip(-1), rows
