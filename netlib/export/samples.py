"""Pictures for calibrating and checking an export: the run's own, or made-up ones."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from netlib.base.cells import read_table
from netlib.base.errors import UserError
from netlib.base.observer import SILENT
from netlib.base.run_files import SPLIT
from netlib.config.settings import cache_folder, data_folder
from netlib.data.exclusion import row_finder
from netlib.data.formats.opening import Picture
from netlib.data.index import Index
from netlib.data.sources.reading import IN_MEMORY, Reading
from netlib.data.sources.recognise import NoSuchDataError, index_of
from netlib.runs.folder import read_identity, read_result


@dataclass(frozen=True)
class RunImages:
    index: Index
    rows: dict[str, list[int]]  # by split
    result: dict[str, Any]

    def sample(self, split: str, count: int) -> list[int]:
        return np.random.default_rng(0).permutation(self.rows[split])[:count].tolist()

    def pictures(self, rows: list[int]) -> list[Picture]:
        return [*map(self.index.pictures.picture, self.index.names(rows))]


def run_images(run: Path, data: str, notice: Callable[[str], None]) -> RunImages:
    """Its training and validation images, read as it read them. `data` is where they lie now."""
    folder = run if run.is_dir() else run.parent
    identity = read_identity(folder)
    if identity is None or not (folder / SPLIT).exists():
        raise UserError(f"--int8 needs the run's folder with its {SPLIT}, to find its images.")
    settings = identity.settings
    if settings["data"] == IN_MEMORY:
        raise UserError("--int8 needs the run's images, and they were passed in memory.")
    folders = data_folder(settings["data_dir"]), cache_folder("")
    try:
        index = index_of(data or settings["data"], *folders, Reading.from_options(settings), SILENT)
    except UserError as error:
        if data:
            raise
        gone = isinstance(error, NoSuchDataError)
        cause = f"The run's images are no longer at {settings['data']}." if gone else error
        raise UserError(f"{cause} --data says where they are now.") from None
    row_of, rows = row_finder(index), {"train": list[int](), "val": list[int]()}
    lost = 0
    for path, split in read_table(folder / SPLIT, "path", "split"):
        if split in rows and (row := row_of(path)) is not None:
            rows[split].append(row)
        elif split in rows:
            lost += 1
    if not all(rows.values()):
        raise UserError(f"{index.root} lacks the run's images. --data says where they are now.")
    if lost:
        notice(f"{lost:,} of the run's training and validation images are gone from {index.root}.")
    return RunImages(index, rows, read_result(folder))


def made_up(count: int, channels: int, size: int) -> list[np.ndarray]:
    """Blots of many sizes and shapes, from a little under `size` to over twice it."""
    random, pictures = np.random.default_rng(0), list[np.ndarray]()
    for _ in range(count):
        sides = (size * random.uniform(0.8, 2.5, 2)).round().astype(int).clip(8).tolist()
        blots = random.integers(0, 256, (channels, *random.integers(2, 9, 2)), np.uint8)
        pictures.append(
            np.dstack([np.array(Image.fromarray(band).resize(sides)) for band in blots])
        )
    return pictures
