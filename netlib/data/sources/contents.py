"""A folder's files by kind, and a stop for those that would vanish without a word."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from netlib.base.errors import UserError, counted, first_few
from netlib.base.observer import Observer
from netlib.data.index import MOST_LOST_SHARE
from netlib.data.sources import archives
from netlib.data.sources.reading import TABLE_SUFFIXES
from netlib.data.sources.shards import SIDECARS, is_shard
from netlib.data.sources.walk import Survey, is_image
from netlib.data.split import split_in

# Notes, code and models: nobody would miss them among the images.
DOCUMENTS = frozenset(
    ".md .rst .html .xml .yaml .yml .toml .ini .cfg .log .lock .url .lnk .py .pyc .ipynb .sh .bat "
    ".doc .docx .xmp .aae .tfw .prj .md5 .sha256 .cache .pt .pth .ckpt .pkl .onnx "
    ".safetensors".split()
).union(TABLE_SUFFIXES, SIDECARS)
NOTES = ("readme", "license", "licence", "citation", "dicomdir", "requirements", "~$")
VAGUE = (".txt", ".json")  # few such files are tables
MOST_VAGUE_TABLES, FEWEST_OF_A_FORMAT = 20, 3


@dataclass(frozen=True)
class Contents:
    survey: Survey
    images: list[str]
    others: list[str]  # that belong to no image by their name

    @classmethod
    def of(cls, survey: Survey) -> Self:
        root, files = survey.root, survey.files
        images: list[str] = []
        others: list[str] = []
        for name in files:
            pictured = _suffix(name) not in DOCUMENTS and is_image(root, name)
            (images if pictured else others).append(name)
        stems = {name.rpartition(".")[0] for name in images} | {*images} if others else set()
        others = [
            name
            for name in others
            if name.rpartition(".")[0] not in stems or _suffix(name) == ".csv"
        ]
        others = [name for name in others if not os.path.basename(name).lower().startswith(NOTES)]
        for name in others:
            path = root / name
            if not path.exists() and (
                _suffix(name) not in DOCUMENTS or _suffix(name) in TABLE_SUFFIXES
            ):
                raise UserError(
                    f"{path} is a link to {path.readlink()}, which is not there. "
                    "Mount or restore it, or remove the link."
                )
        return cls(survey, images, others)

    @property
    def root(self) -> Path:
        return self.survey.root

    def tables(self) -> list[str]:
        """Files that may hold labels. A competition's sample submission holds made-up ones."""
        names = [name for name in self.others if "submission" not in os.path.basename(name).lower()]
        vague = [name for name in names if _suffix(name) in VAGUE]
        if len(vague) > MOST_VAGUE_TABLES:
            vague = [name for name in vague if split_in(os.path.basename(name))][:MOST_VAGUE_TABLES]
        plain = [name for name in names if _suffix(name) in {*TABLE_SUFFIXES} - {*VAGUE}]
        tars = [name for name in names if _suffix(name) == ".tar"]
        return sorted(
            [
                *plain,
                *vague,
                *(tars if any(is_shard(self.root / name) for name in tars[:3]) else []),
            ]
        )

    def packed(self) -> list[str]:
        """Archives and arrays, each of which is a dataset of its own."""
        return [name for name in self.others if name.lower().endswith((*archives.SUFFIXES, ".npz"))]

    def account_for_unknown(self, skip: bool, observer: Observer) -> None:
        """Stop if they are a good part of the data, or all that some folder holds."""
        known = {*self.tables(), *(name for name in self.packed() if "/" not in name)}
        unknown = [n for n in self.others if _suffix(n) not in DOCUMENTS and n not in known]
        if not unknown:
            return
        by_folder = defaultdict(list)
        for name in unknown:
            by_folder[os.path.dirname(name)].append(name)
        pictured = {os.path.dirname(name) for name in self.images}
        levels = {os.path.dirname(folder) for folder in pictured if folder}
        whole_class = any(
            folder and folder not in pictured and os.path.dirname(folder) in levels
            for folder, names in by_folder.items()
            if len(names) >= FEWEST_OF_A_FORMAT
        )
        kinds = Counter(_suffix(name) or "without an extension" for name in unknown).most_common()
        found = (
            f"{counted(len(unknown), 'file')} of no format that netlib reads: "
            f"{first_few([f'{count} {kind}' for kind, count in kinds])}, such as {unknown[0]}"
        )
        share = len(unknown) / (len(unknown) + len(self.images))
        many = share > MOST_LOST_SHARE and len(unknown) >= FEWEST_OF_A_FORMAT
        if not self.images:
            raise UserError(
                f"{self.root} holds no images, but {found}. Convert them to PNG or TIFF."
            )
        if (many or whole_class) and not skip:
            raise UserError(
                f"{self.root} holds {found}. Convert them to PNG or TIFF, or add --skip-missing "
                f"to go on with the other {counted(len(self.images), 'image')}."
            )
        observer.notice(f"Left out {found}.")


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()
