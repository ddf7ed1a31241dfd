"""Near-copies: those found beside cleanvision, what grouping costs, and how that grows.

python -m benchmarks.copies [PART ...]

NETLIB_DATA_DIR holds dogs-vs-cats/ and suite/.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.commands import print_header, print_row, timed
from benchmarks.planted import ALTERATIONS
from netlib.base.observer import SILENT
from netlib.base.parallel import usable_cores
from netlib.config.settings import data_folder
from netlib.data.decode import LEAST_FOR_A_THUMBNAIL
from netlib.data.sources.walk import image_names
from netlib.runtime.process import tune_process

DATASETS = (
    "dogs-vs-cats",
    "suite/flowers",
    "suite/eurosat",
    "suite/coffee-symptoms",
    "suite/gtsrb",
)
PLANTED, SIZE, QUALITY = 50 * len(ALTERATIONS), 128, 92
PEER = """
import contextlib, json, sys
from cleanvision import Imagelab
lab = Imagelab(data_path=sys.argv[1], verbose=False)
kinds = ("exact_duplicates", "near_duplicates")
with contextlib.redirect_stdout(sys.stderr):
    lab.find_issues({kind: {} for kind in kinds}, verbose=False)
print(json.dumps([members for kind in kinds for members in lab.info[kind]["sets"]]))
"""


def grouped(data: Path, cache: Path, size: int = SIZE) -> tuple[list[list[str]], float, float]:
    """The groups, and the seconds for the cache without grouping and for grouping."""
    from netlib.data.cache import cached_images
    from netlib.data.copies.families import find_copies
    from netlib.data.dataset import groups_among
    from netlib.data.decode import Shape
    from netlib.data.sources.reading import Reading
    from netlib.data.sources.recognise import index_of

    began = time.perf_counter()
    index = index_of(str(data), cache, cache, Reading(), SILENT)
    images = cached_images(index, Shape(size), cache, usable_cores(), SILENT)
    decoded = time.perf_counter()
    copies = find_copies(images, SILENT)
    grouping = time.perf_counter() - decoded
    groups: dict[int, list[str]] = {}
    for row, first in enumerate(groups_among(images, copies, np.arange(len(index.entries)))):
        groups.setdefault(first, []).append(index.path(row))
    return [paths for paths in groups.values() if paths[1:]], decoded - began, grouping


def plant(source: Path, folder: Path) -> dict[str, str]:
    """A copy of the dataset with altered images added. Gives the scene that each file shows."""
    names = image_names(source)
    if source.name == "gtsrb":  # only these files' names tell which are frames of one sign
        names = [name for name in names if not name.startswith("test")]
    chance, scenes = random.Random(0), {}
    chosen = {name: at for at, name in enumerate(chance.sample(names, PLANTED))}
    for number, name in enumerate(names):
        path = Path(name)
        label = path.name[:3] if source.name == "dogs-vs-cats" else path.parent.name
        scene = f"{label}/{path.name[:5]}" if source.name == "gtsrb" else name
        (folder / label).mkdir(parents=True, exist_ok=True)
        scenes[str(shutil.copy(source / name, folder / label / f"{number}{path.suffix}"))] = scene
        if name in chosen:
            alter = ALTERATIONS[chosen[name] % len(ALTERATIONS)]
            copy = folder / label / f"{number}-copy.jpg"
            alter(Image.open(source / name).convert("RGB"), chance).save(copy, quality=QUALITY)
            scenes[str(copy)] = scene
    return scenes


def rates(groups: list[list[str]], scenes: dict[str, str]) -> tuple[float, float]:
    """Of the copies, those found; of the originals, those joined to another scene."""
    found = joined = 0
    for paths in groups:
        stems = [Path(path).stem for path in paths]
        found += sum(f"{stem}-copy" in stems for stem in stems)
        if len({scenes[path] for path in paths}) > 1:
            joined += sum(not stem.endswith("-copy") for stem in stems)
    return found / PLANTED, joined / (len(scenes) - PLANTED)


def found(scratch: Path) -> None:
    """Each side is a whole process that imports, decodes and groups."""
    columns = (
        f"{side}{what}" for side in ("", "cleanvision: ") for what in ("found", "joined", "time")
    )
    print_header(
        "Data", *(column.capitalize() if ":" not in column else column for column in columns)
    )
    table = []
    for name in DATASETS:
        folder = scratch / Path(name).name
        scenes, row = plant(data_folder("") / name, folder), []
        ours = ("-m", __spec__.name, "--side", folder, scratch / "cache")
        for words in (ours, ("-c", PEER, folder)):
            seconds, output = timed(sys.executable, *words)
            row += [*rates(json.loads(output), scenes), seconds]
        table.append(row)
        _print_rates(folder.name, row)
    _print_rates("Mean", [*map(statistics.mean, zip(*table, strict=True))])


def _print_rates(title: str, row: list[float]) -> None:
    forms = ("{:.1%}", "{:.2%}", "{:.1f} s") * 2
    print_row(title, *(form.format(value) for form, value in zip(forms, row, strict=True)))


def cost(scratch: Path) -> None:
    """The median of three. The decoder makes the thumbnails, but they count as grouping."""
    from netlib.data import decode

    spent, thumbnail = [], decode._thumbnail

    def timed_thumbnail(layers: decode.Layers) -> np.ndarray:
        began, made = time.thread_time(), thumbnail(layers)
        spent.append(time.thread_time() - began)
        return made

    print_header("Data", "Cache, cold", "Grouping, cold", "Added", "Grouping, warm")
    for name in DATASETS:
        size = 224 if name == "dogs-vs-cats" else SIZE
        spent.clear()
        with mock.patch.object(decode, "_thumbnail", timed_thumbnail):
            runs = [grouped(data_folder("") / name, scratch / str(n), size) for n in (0, 1, 2, 2)]
        thumbnails = sum(spent) / 3 / usable_cores()
        decoding, grouping = np.median([run[1:] for run in runs[:3]], 0)
        decoding, grouping = decoding - thumbnails, grouping + thumbnails
        times = (f"{seconds:.2f} s" for seconds in (decoding, grouping))
        print_row(Path(name).name, *times, f"{grouping / decoding:.0%}", f"{runs[3][2]:.3f} s")


def growth(scratch: Path) -> None:
    """On tiles of the photos, as thumbnails, so that decoding takes no part."""
    from netlib.data.copies.pairs import pairs_among

    source, chance = data_folder("") / "dogs-vs-cats", np.random.default_rng(0)
    parts = []
    for name in image_names(source):
        photo = Image.open(source / name).convert("L").resize((320, 320))
        tiles = np.asarray(photo).reshape(10, 32, 10, 32).swapaxes(1, 2)
        parts.append(tiles.reshape(-1, 32, 32))
    thumbnails = chance.permutation(np.concatenate(parts))
    print_header("Images", "Grouping")
    for count in (20_000, 200_000):
        began = time.perf_counter()
        pairs_among(thumbnails.__getitem__, np.full(count, SIZE**2), SILENT)
        print_row(f"{count:,}", f"{time.perf_counter() - began:.1f} s")


PARTS: dict[str, Callable[[Path], None]] = {part.__name__: part for part in (found, cost, growth)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PARTS], metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--side", nargs=2, type=Path, help="group one folder, with this cache")
    options = parser.parse_args()
    tune_process(usable_cores())
    if options.side:
        data, cache = options.side
        return print(json.dumps(grouped(data, cache, LEAST_FOR_A_THUMBNAIL)[0]))
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))


if __name__ == "__main__":
    main()
