"""Listing and clearing what the cache folder holds."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from netlib.base.files import lock_of, stamp

KINDS = ("indexes", "images", "features", "archives")
KEY = re.compile(r"[0-9a-f]{32}")  # so that a folder of the user's is never taken for ours


@dataclass(frozen=True)
class Stored:
    folder: Path
    source: str
    size: int


def stored_entries(cache_dir: Path) -> list[Stored]:
    folders = (folder for kind in KINDS for folder in sorted(cache_dir.glob(f"{kind}/*/")))
    return [
        Stored(folder, _source(folder), sum(stamp(path)[0] for path in folder.rglob("*")))
        for folder in folders
        if KEY.fullmatch(folder.name)
    ]


def remove(entry: Stored) -> bool:
    """Remove an entry unless a job is building it."""
    try:
        with lock_of(entry.folder).acquire(timeout=0):
            shutil.rmtree(entry.folder)
    except Timeout:
        return False
    return True


def _source(folder: Path) -> str:
    try:
        return str(json.loads((folder / "state.json").read_bytes())["source"])
    except (OSError, ValueError, KeyError):
        return "unfinished"
