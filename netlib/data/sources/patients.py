"""DICOM files name their patient, whose images must stay in one split."""

import os
from collections import Counter
from dataclasses import replace

from netlib.base.observer import Observer
from netlib.data.formats import dicom
from netlib.data.formats.opening import SUFFIXES
from netlib.data.index import Index
from netlib.data.pictures import Files

ORDINARY = SUFFIXES.difference(dicom.SUFFIXES)


def grouped_by_patient(index: Index, observer: Observer) -> Index:
    """A name that most images share is an anonymiser's. Their study stands in for it."""
    if not isinstance(index.pictures, Files):
        return index
    owners = {}
    for row, entry in enumerate(index.entries):
        if not entry.group and os.path.splitext(entry.name)[1].lower() not in ORDINARY:
            owners[row] = dicom.owner_of(index.path(row))
            observer.check_stop()
    counts = Counter(name for names in owners.values() for name in set(names))
    entries, groups = list(index.entries), set()
    for row, names in owners.items():
        if group := next((name for name in names if name and 2 * counts[name] <= len(owners)), ""):
            entries[row] = entries[row]._replace(group=group)
            groups.add(group)
    if not groups:
        if any(counts):
            observer.notice(
                "The DICOM files do not tell patients apart. A table can, as --group-column."
            )
        return index
    return replace(
        index,
        entries=entries,
        layout=f"{index.layout}; {len(groups):,} patients, each in one split",
    )
