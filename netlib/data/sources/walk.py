"""Finding the files below a folder, without the litter that systems leave there."""

import os
from collections.abc import Iterator
from pathlib import Path

from netlib.base.run_files import AUDIT, COPIES, IDENTITY, PREDICTIONS, SPLIT, SUSPECTS
from netlib.data.decode import peek
from netlib.data.formats.opening import SUFFIXES

RUN_OUTPUTS = frozenset({"wandb", SPLIT, PREDICTIONS})  # pictures and tables, not data
LITTER = frozenset(
    {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information"}
)


def file_names(root: Path) -> list[str]:
    """Paths relative to `root`, sorted so that directory order never matters."""
    return sorted(_walk(str(root), "", frozenset()))


def image_names(root: Path) -> list[str]:
    return [name for name in file_names(root) if is_image(root, name)]


def is_image(root: Path, name: str) -> bool:
    """By its extension or, when that is not an image's, by its first bytes."""
    return os.path.splitext(name)[1].lower() in SUFFIXES or peek(f"{root}/{name}") is not None


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    ignored = LITTER | RUN_OUTPUTS if _is_run(folder) else LITTER
    if os.path.exists(f"{folder}/{AUDIT}"):
        ignored |= {SUSPECTS, COPIES}
    with os.scandir(folder) as listing:
        for item in listing:
            if item.name.startswith(".") or item.name.lower() in ignored:
                continue
            if item.is_dir():
                yield from _walk(item.path, f"{prefix}{item.name}/", ancestors | {real})
            else:
                yield prefix + item.name


def _is_run(folder: str) -> bool:
    return all(os.path.exists(f"{folder}/{name}") for name in (IDENTITY, SPLIT))
