"""Finding the files below a folder, without the litter that systems leave there."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import xxhash

from netlib.base.files import digest, stamp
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


class Survey:
    """One walk through a folder, for all who need it, and only if anyone does."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @property
    def walked(self) -> bool:
        return "_found" in vars(self)

    @cached_property
    def files(self) -> list[str]:
        return sorted(self._found[0])

    @property
    def version(self) -> str:
        """Changes with any name, and with the content of all that is not named as an image."""
        return self._found[1]

    @cached_property
    def _found(self) -> tuple[list[str], str]:
        names, endings = [*_walk(str(self.root), "", frozenset())], (*SUFFIXES,)
        others = [stamp(self.root / name) for name in names if not name.lower().endswith(endings)]
        return names, digest(xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(names))), others)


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
            if (name := item.name)[0] == "." or name.lower() in ignored:
                continue
            if item.is_dir():
                yield from _walk(item.path, f"{prefix}{name}/", ancestors | {real})
            else:
                yield prefix + name


def _is_run(folder: str) -> bool:
    return all(os.path.exists(f"{folder}/{name}") for name in (IDENTITY, SPLIT))
