"""The datasets that `--data` knows by name."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data.archives import is_archive, unpacked
from data.download import download
from data.errors import UserError, first_few
from data.files import stamp
from data.index import Entry, Index, Packed
from data.observer import Observer
from data.walk import image_names

COIL_URLS = [
    f"{site}/databases/SLAM_coil-20_coil-100/coil-20/coil-20-proc.zip"
    for site in ("https://cave.cs.columbia.edu/old", "https://www.cs.columbia.edu/CAVE")
]
COIL_CHECKSUM = "sha256:517c5594820eb40066ba0ff6842e7f09392bf7fde849bf9cb9c28445b0f29e88"
COIL_NAME = re.compile(r"obj(\d+)__(\d+)\.png$")  # object, then pose
COIL_OBJECTS, COIL_POSES = 20, 72
VAL_ARC = range(30, 34)  # poses counted from the test arc's start, well clear of it

FASHION_CLASSES = (
    "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")
)
PET_NAME = re.compile(r"(?:^|/)(cat|dog)(?:\.\d+|/\d+)\.jpg$", re.IGNORECASE)


@dataclass(frozen=True)
class Place:
    """Where a named dataset is looked for."""

    folder: Path
    cache_dir: Path
    observer: Observer

    def images(self, pattern: re.Pattern[str], archives: tuple[str, ...]) -> tuple[Path, list[str]]:
        """Matching images in the dataset's folder, else in the first archive that has any."""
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


def coil20(place: Place) -> Index:
    archive = ("coil-20-proc.zip",)
    root, names = place.images(COIL_NAME, archive)
    if not names:
        download(COIL_URLS, COIL_CHECKSUM, place.folder / archive[0], place.observer)
        root, names = place.images(COIL_NAME, archive)
    views = {_coil_view(name): name for name in names}
    wanted = [(thing, pose) for thing in range(1, COIL_OBJECTS + 1) for pose in range(COIL_POSES)]
    if absent := [
        f"obj{thing}__{pose}.png" for thing, pose in wanted if (thing, pose) not in views
    ]:
        raise UserError(f"COIL-20 in {root} is incomplete: it lacks {first_few(absent)}.")
    return Index(root, [Entry(views[view], f"obj{view[0]}") for view in wanted])


def with_arc_split(index: Index, seed: int) -> Index:
    """Hold out one unbroken quarter turn of every COIL-20 object; the seed picks which."""
    quarter = COIL_POSES // 4

    def split_of(name: str) -> str:
        turn = (_coil_view(name)[1] - seed * quarter) % COIL_POSES
        return "test" if turn < quarter else "val" if turn in VAL_ARC else "train"

    return Index(index.root, [e._replace(split=split_of(e.name)) for e in index.entries])


def _coil_view(name: str) -> tuple[int, int]:
    thing, pose = COIL_NAME.findall(name)[0]
    return int(thing), int(pose)


def digits(place: Place) -> Index:
    import sklearn.datasets

    bundle = sklearn.datasets.load_digits()
    pixels = (bundle.images * (255 / 16)).round().astype(np.uint8)
    entries = [Entry(f"digits/{row:04}", str(label)) for row, label in enumerate(bundle.target)]
    return Index(Path("digits"), entries, Packed(lambda: pixels, zlib.crc32(pixels.data), 8))


def fashion_mnist(place: Place) -> Index:
    entries, image_files, counts = [], [], []
    for prefix, split in (("train", "train"), ("t10k", "test")):
        image_files.append(_fashion_file(place, f"{prefix}-images-idx3-ubyte"))
        label_file = _fashion_file(place, f"{prefix}-labels-idx1-ubyte")
        labels = _read_idx(label_file, dimensions=1).tolist()
        if max(labels) >= len(FASHION_CLASSES):
            raise UserError(f"{label_file} holds labels that Fashion-MNIST does not have.")
        counts.append(len(labels))
        entries += [
            Entry(f"{split}/{row:05}", FASHION_CLASSES[label], split)
            for row, label in enumerate(labels)
        ]

    def load() -> np.ndarray:
        arrays = [_read_idx(path, dimensions=3) for path in image_files]
        if [len(array) for array in arrays] != counts:
            raise UserError(f"The images and labels in {image_files[0].parent} differ in number.")
        return np.concatenate(arrays)

    identity = (counts, [(str(path), stamp(path)) for path in image_files])
    return Index(place.folder, entries, Packed(load, identity, 28))


def _fashion_file(place: Place, name: str) -> Path:
    raw = "FashionMNIST/raw"  # torchvision's layout
    for folder in (place.folder, place.folder / raw, place.folder.parent / raw):
        for path in (folder / name, folder / f"{name}.gz"):
            if path.is_file():
                return path
    from torchvision.datasets import FashionMNIST

    target = place.folder / f"{name}.gz"
    checksum = "md5:" + dict(FashionMNIST.resources)[target.name]
    download(
        [site + target.name for site in FashionMNIST.mirrors], checksum, target, place.observer
    )
    return target


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{dimensions + 1}I", content)
        if magic != 0x800 + dimensions or math.prod(shape) == 0:
            raise ValueError("not an IDX file of bytes")
        return np.frombuffer(content, np.uint8, offset=4 * (dimensions + 1)).reshape(shape)
    except (ValueError, EOFError, struct.error, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it to download it again.") from None


def dogs_vs_cats(place: Place) -> Index:
    archives = ("dogs-vs-cats.zip", "train.zip", "kagglecatsanddogs_5340.zip")
    root, names = place.images(PET_NAME, archives)
    if not names:
        raise UserError(
            "Dogs vs. Cats needs a Kaggle account, so fetch it yourself: download train.zip from "
            "https://www.kaggle.com/competitions/dogs-vs-cats/data and put it, its train folder "
            f"or Microsoft's PetImages folder in {place.folder}"
        )
    return Index(root, [Entry(name, PET_NAME.findall(name)[0].lower()) for name in names])


DATASETS: dict[str, Callable[[Place], Index]] = {
    "coil20": coil20,
    "digits": digits,
    "fashion-mnist": fashion_mnist,
    "dogs-vs-cats": dogs_vs_cats,
}
