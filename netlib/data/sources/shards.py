"""WebDataset: each image with a .cls, .json or .txt file of its name. Tars are read in place."""

import json
import os
import tarfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from netlib.base.errors import UserError
from netlib.base.files import stamp
from netlib.data.formats.opening import SUFFIXES
from netlib.data.sources.archives import DAMAGED, damaged_archive, tar_members
from netlib.data.sources.sheet import Embedded, Sheet

SIDECARS = (".cls", ".json", ".txt")
MOST_SIDECAR_BYTES = 2**24
SNIFFED_MEMBERS = 40
IMAGE = "image file"  # the column's header

Samples = dict[str, list[str]]  # each image's name, with those of its sidecars


def is_shard(path: Path) -> bool:
    """Rather than an archive of folders, which may have a file of notes for each image too."""
    if path.suffix.lower() != ".tar":
        return False
    try:
        with tarfile.open(path, "r:") as tar:
            samples = samples_of([member.name for member in islice(tar, SNIFFED_MEMBERS)])
    except DAMAGED:
        return False
    notes = [name for names in samples.values() for name in names]
    flat = not any("/" in os.path.normpath(name) for name in samples)
    return any(name.endswith(".cls") or flat for name in notes)


def shard_sheet(path: Path, name: str) -> Sheet:
    """Its pictures are called `name`#member."""
    try:
        with tarfile.open(path, "r:") as tar:
            spans = {m.name: (m.offset_data, m.size) for m in tar_members(tar) if m.isfile()}
    except DAMAGED as error:
        raise damaged_archive(path, error) from None

    def picture(address: str) -> bytes:
        offset, size = spans[address[len(name) + 1 :]]
        with path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)

    with path.open("rb", buffering=0) as file:

        def read(member: str) -> bytes:
            offset, size = spans[member]
            return os.pread(file.fileno(), min(size, MOST_SIDECAR_BYTES), offset)

        records = _records(path, samples_of(spans), read, f"{name}#")
    embedded = Embedded(IMAGE, picture, (str(path), stamp(path)))
    return Sheet.of_records(path, "WebDataset shards", records, embedded)


def sidecar_sheet(root: Path, samples: Samples) -> Sheet:
    """Of shards that have been unpacked."""
    records = _records(root, samples, lambda name: (root / name).read_bytes(), "")
    return Sheet.of_records(root / "*", "a file of labels beside each image", records)


def samples_of(names: Iterable[str]) -> Samples:
    """A sample's name ends at its last dot or, if that pairs nothing, at its first."""
    visible = [name for name in names if not os.path.basename(name).startswith(".")]
    samples = _paired(visible, lambda name: name.rpartition(".")[0])
    if any(samples.values()):
        return samples
    return _paired(visible, lambda name: name[: name.find(".", name.rfind("/") + 1)])


def _paired(names: Sequence[str], key: Callable[[str], str]) -> Samples:
    notes = defaultdict(list)
    for name in names:
        if name.endswith(SIDECARS):
            notes[key(name)].append(name)
    images = (name for name in names if os.path.splitext(name)[1].lower() in SUFFIXES)
    samples = {name: notes.get(key(name), []) for name in images}
    # A labelled file of another format counts too, so that it is reported as unreadable.
    lone = notes.keys() - {*map(key, samples)}
    others = (name for name in names if key(name) in lone and not name.endswith(SIDECARS))
    return samples | {name: notes[key(name)] for name in others}


def _records(
    source: Path, samples: Samples, read: Callable[[str], bytes], prefix: str
) -> list[dict[str, Any]]:
    records, shared = [], Counter(name for notes in samples.values() for name in notes)
    for image, notes in samples.items():
        record: dict[str, Any] = {}
        for name in notes:
            kind = name.rpartition(".")[2]
            try:
                text = read(name).decode("utf-8-sig")
                value = json.loads(text) if kind == "json" else text
            except (ValueError, RecursionError):
                raise UserError(f"{name} in {source} is damaged.") from None
            record |= value if isinstance(value, dict) else {kind: value}
        if notes and shared[notes[0]] > 1:  # views of one sample
            record.setdefault("group", prefix + notes[0])
        records.append(record | {IMAGE: prefix + image})
    return records
