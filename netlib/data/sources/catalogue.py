"""The catalogue of named datasets: one TOML file each, in the checkout's `data/` folder."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

_IN_WHEEL = Path(__file__).with_name("datasets")
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "data"


@dataclass(frozen=True)
class Listing:
    credit: str
    layout: str  # which reader takes it
    files: dict[str, str] = field(default_factory=dict)  # name: checksum of its download
    sites: list[str] = field(default_factory=list)  # each serves every file
    by_hand: str = ""  # how to get data that no site serves; the folder follows
    split: dict[str, float] = field(default_factory=dict)  # the published fractions
    mirrored: bool = False  # a mirror image is known to keep its class
    label_pattern: str = ""
    classes: list[str] = field(default_factory=list)
    torchvision_folder: str = ""


CATALOGUE = {
    path.stem: Listing(**tomllib.loads(path.read_text(encoding="utf-8")))
    for path in sorted(FOLDER.glob("*.toml"))
}
