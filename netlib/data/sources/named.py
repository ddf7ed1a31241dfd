"""Finding, fetching and reading the datasets of the catalogue."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from netlib.base.errors import UserError, first_few
from netlib.base.files import stamp
from netlib.base.observer import Observer
from netlib.data.entries import Entry
from netlib.data.index import Index
from netlib.data.pictures import Files, GreyArray
from netlib.data.sources.archives import is_archive, unpacked
from netlib.data.sources.catalogue import CATALOGUE, Listing
from netlib.data.sources.download import download
from netlib.data.sources.walk import image_names

COIL_NAME = re.compile(r"obj(\d+)__(\d+)\.png$")  # object, then pose
COIL_OBJECTS, COIL_POSES = 20, 72
VAL_ARC = range(30, 34)  # poses counted from the test arc's start, well clear of it
IDX_SIDE = 28


@dataclass(frozen=True)
class Place:
    """Where a named dataset is looked for."""

    listing: Listing
    folder: Path
    cache_dir: Path
    observer: Observer

    def images(self, pattern: re.Pattern[str]) -> tuple[Path, list[str]]:
        """The images whose names match, fetched first if need be."""
        root, names = self._present(pattern)
        if names:
            return root, names
        self.fetch(next(iter(self.listing.files)))
        return self._present(pattern)

    def fetch(self, name: str) -> Path:
        if not self.listing.sites:
            raise UserError(f"{self.listing.by_hand} {self.folder}")
        addresses = [site + name for site in self.listing.sites]
        download(addresses, self.listing.files[name], self.folder / name, self.observer)
        return self.folder / name

    def _present(self, pattern: re.Pattern[str]) -> tuple[Path, list[str]]:
        """In the dataset's folder, else in the first archive that has any."""
        archives = list(self.listing.files)
        inside = [self.folder / name for name in archives]
        beside = [self.folder.with_suffix(".zip"), self.folder.parent / archives[0]]
        for path in (self.folder, *inside, *beside):
            root = unpacked(path, self.cache_dir, self.observer) if is_archive(path) else path
            if is_archive(root / "train.zip") and root != path:  # Kaggle's "Download All"
                root = unpacked(root / "train.zip", self.cache_dir, self.observer)
            names = list(filter(pattern.search, image_names(root))) if root.is_dir() else []
            if names:
                return root, names
        return self.folder, []


def turntable(place: Place) -> Index:
    root, names = place.images(COIL_NAME)
    views = {_coil_view(name): name for name in names}
    wanted = [(thing, pose) for thing in range(1, COIL_OBJECTS + 1) for pose in range(COIL_POSES)]
    if absent := [
        f"obj{thing}__{pose}.png" for thing, pose in wanted if (thing, pose) not in views
    ]:
        raise UserError(f"COIL-20 in {root} is incomplete: it lacks {first_few(absent)}.")
    return Index(root, [Entry(views[view], f"obj{view[0]}") for view in wanted], Files(root))


def with_arc_split(index: Index, seed: int) -> Index:
    """Hold out one unbroken quarter turn of every COIL-20 object; the seed picks which."""
    quarter = COIL_POSES // 4

    def split_of(name: str) -> str:
        turn = (_coil_view(name)[1] - seed * quarter) % COIL_POSES
        return "test" if turn < quarter else "val" if turn in VAL_ARC else "train"

    return replace(index, entries=[e._replace(split=split_of(e.name)) for e in index.entries])


def _coil_view(name: str) -> tuple[int, int]:
    thing, pose = COIL_NAME.findall(name)[0]
    return int(thing), int(pose)


def digits(place: Place) -> Index:
    import sklearn.datasets

    bundle = sklearn.datasets.load_digits()
    pixels = (bundle.images * (255 / 16)).round().astype(np.uint8)
    entries = [Entry(f"digits/{row:04}", str(label)) for row, label in enumerate(bundle.target)]
    names = [entry.name for entry in entries]
    return Index(
        Path("digits"), entries, GreyArray(lambda: pixels, names, 8, zlib.crc32(pixels.data))
    )


def idx(place: Place) -> Index:
    classes = place.listing.classes
    entries, image_files, counts = [], [], []
    for prefix, split in (("train", "train"), ("t10k", "test")):
        image_files.append(_idx_file(place, f"{prefix}-images-idx3-ubyte"))
        label_file = _idx_file(place, f"{prefix}-labels-idx1-ubyte")
        labels = _read_idx(label_file, dimensions=1).tolist()
        if max(labels) >= len(classes):
            raise UserError(f"{label_file} holds labels that {place.folder.name} does not have.")
        counts.append(len(labels))
        entries += [
            Entry(f"{split}/{row:05}", classes[label], split) for row, label in enumerate(labels)
        ]

    def load() -> np.ndarray:
        arrays = [_read_idx(path, dimensions=3) for path in image_files]
        if [array.shape for array in arrays] != [(count, IDX_SIDE, IDX_SIDE) for count in counts]:
            raise UserError(
                f"{image_files[0].parent} lacks one {IDX_SIDE} px image for each label."
            )
        return np.concatenate(arrays)

    identity = (counts, [(str(path), stamp(path)) for path in image_files])
    names = [entry.name for entry in entries]
    return Index(place.folder, entries, GreyArray(load, names, IDX_SIDE, identity))


def _idx_file(place: Place, name: str) -> Path:
    raw = place.listing.torchvision_folder
    for folder in (place.folder, place.folder / raw, place.folder.parent / raw):
        for path in (folder / name, folder / f"{name}.gz"):
            if path.is_file():
                return path
    return place.fetch(f"{name}.gz")


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{dimensions + 1}I", content)
        if magic != 0x800 + dimensions or math.prod(shape) == 0:
            raise ValueError("not an IDX file of bytes")
        return np.frombuffer(content, np.uint8, offset=4 * (dimensions + 1)).reshape(shape)
    except (ValueError, EOFError, struct.error, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it to download it again.") from None


def labels_in_names(place: Place) -> Index:
    pattern = re.compile(place.listing.label_pattern)
    root, names = place.images(pattern)
    entries = [Entry(name, pattern.findall(name)[0].lower()) for name in names]
    return Index(root, entries, Files(root))


READERS: dict[str, Callable[[Place], Index]] = {
    "turntable": turntable,
    "scikit-learn digits": digits,
    "idx": idx,
    "labels in names": labels_in_names,
}


def index_named(name: str, data_dir: Path, cache_dir: Path, observer: Observer) -> Index:
    listing = CATALOGUE[name]
    return READERS[listing.layout](Place(listing, data_dir / name, cache_dir, observer))
