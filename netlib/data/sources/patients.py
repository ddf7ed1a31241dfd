"""DICOM files name their patient, whose images must stay in one split."""

import os
from collections import Counter
from dataclasses import replace

from netlib.base.observer import Observer
from netlib.data.formats import dicom
from netlib.data.formats.opening import SUFFIXES
from netlib.data.index import Index
from netlib.data.pictures import Files, Packed

ORDINARY = SUFFIXES.difference(dicom.SUFFIXES)
ANONYMOUS_SHARE = 0.9


def grouped_by_patient(index: Index, observer: Observer) -> Index:
    """A name that nearly all images share is an anonymiser's. Their study stands in for it."""
    owners = {}
    for row in _possible_rows(index):
        owners[row] = dicom.owner_of(index.pictures.picture(index.entries[row].name))
        observer.check_stop()
    counts = Counter(name for names in owners.values() for name in set(names))
    entries, groups = list(index.entries), set()
    for row, names in owners.items():
        telling = (name for name in names if name and counts[name] <= ANONYMOUS_SHARE * len(owners))
        if group := next(telling, ""):
            entries[row] = entries[row]._replace(group=group)
            groups.add(group)
    if groups:
        layout = f"{index.layout}; {len(groups):,} patients or studies, each in one split"
        return replace(index, entries=entries, layout=layout)
    if any(counts):
        observer.notice(
            "The DICOM files do not tell patients apart. A table can, as --group-column."
        )
    return index


def _possible_rows(index: Index) -> list[int]:
    rows = [row for row, entry in enumerate(index.entries) if not entry.group]
    if isinstance(index.pictures, Files):
        suffixes = (os.path.splitext(name)[1].lower() for name in index.names(rows))
        return [row for row, suffix in zip(rows, suffixes, strict=True) if suffix not in ORDINARY]
    packed = rows and isinstance(index.pictures, Packed)
    first = index.pictures.picture(index.entries[0].name) if packed else None
    return rows if isinstance(first, bytes) and first.startswith(dicom.MARK, dicom.MARK_AT) else []
