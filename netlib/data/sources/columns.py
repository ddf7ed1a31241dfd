"""Which of a sheet's columns hold the paths, the labels, the split and the groups."""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from netlib.base.errors import UserError, first_few
from netlib.data.sources.labels import is_indicator, listed
from netlib.data.sources.reading import Reading, typed
from netlib.data.sources.sheet import Sheet, spelling

# The split that True means in a column of this name, and the one that False means.
SPLIT_FLAGS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("val", "train")),
    **dict.fromkeys(("istest", "istesting"), ("test", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("train", "test")),
}
# Header spellings, the likeliest first, in lower case without spaces or punctuation.
HEADERS = {
    "path": "path filepath imagepath imgpath filename file imagefile imagename imgname fname "
    "filepaths filenames image images img photo picture imageid imgid id name".split(),
    "label": "label labels class classname category labelname target species breed classid tag y "
    "cls choice tags classes categories".split(),
    "split": ["split", "set", "subset", "partition", *SPLIT_FLAGS, "dataset"],
    "group": "group groupid patient patientid subject subjectid".split(),
}
BOOKKEEPING = frozenset(
    "unnamed0 index id imageid width height url annotationid annotator agreement createdat "
    "updatedat leadtime".split()
)
TRIED_ROWS, FEW_CLASSES, OFFERED = 50, 10, 6


class NoLabels(UserError):
    """The sheet lists no images, or says nothing of them."""


class Undecided(UserError):
    def __init__(self, message: str, candidates: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.candidates = candidates  # values for --label-column


class Roles(NamedTuple):
    path: str
    labels: list[str]
    split: str
    group: str

    def __str__(self) -> str:
        headers = {**self._asdict(), "labels": ", ".join(self.labels)}
        return ", ".join(f"{role} from {name!r}" for role, name in headers.items() if name)


def header_rank(cells: Sequence[str], reading: Reading) -> int:
    """2 for a row that heads a path and a label, 1 for only a path among others, else 0."""
    spelt = {*map(spelling, cells)} - {""}

    def heads(role: str) -> bool:
        name = reading.named.get(role, "")
        wanted = [name, name.partition(",")[0]] if name else HEADERS[role]
        return not spelt.isdisjoint(map(spelling, wanted))

    return 0 if len(cells) < 2 or not heads("path") else 1 + heads("label")


def find_roles(
    sheet: Sheet, reading: Reading, exists: Callable[[str], bool], classes: Set[str] = frozenset()
) -> Roles:
    """`exists` says whether a cell names an image. `classes` are known from elsewhere, if any."""
    named = {role: _named(sheet, name, role) for role, name in reading.named.items()}
    taken = {name for names in named.values() for name in names}
    taken |= {sheet.embedded.column} if sheet.embedded else set()

    def usual(role: str) -> list[str]:
        found = (sheet.called(name) for name in HEADERS[role])
        return named.get(role) or [name for name in found if name and name not in taken]

    if sheet.embedded:
        path = sheet.embedded.column
    else:
        tried = named.get("path") or [*usual("path"), *sheet.header]
        step = 1 + len(sheet) // TRIED_ROWS
        finding = (name for name in tried if name and any(map(exists, sheet[name][::step])))
        if not (path := next(finding, "") or next(iter(usual("path")), "")):
            raise NoLabels(
                f"{sheet.source} has no column that names images in or below its folder; its first "
                f"row is {first_few(sheet.header) or 'empty'}. Pass --path-column, or the folder "
                "that holds both the table and the images."
            )
    split, group = (next(iter(usual(role)), "") for role in ("split", "group"))
    rest = [name for name in sheet.header if name not in (path, split, group, "")]
    likely = [name for name in usual("label") if name in rest or "label" in named]
    if "label" in named:
        return Roles(path, likely, split, group)
    free = [name for name in rest if spelling(name) not in BOOKKEEPING and any(sheet[name])]
    # A class of a one-hot table may well be called Tag or Target.
    one_hot = len(free) > 1 and all(is_indicator(sheet[name]) for name in free)
    if likely and not (one_hot and _one_each(sheet, free)):
        return Roles(path, likely[:1], split, group)
    return Roles(path, _by_content(sheet, free, classes), split, group)


def _named(sheet: Sheet, text: str, role: str) -> list[str]:
    several = role == "label" and text not in sheet.header
    names = [name.strip() for name in text.split(",")] if several else [text]
    if absent := [name for name in names if not sheet.called(name)]:
        raise NoLabels(
            f"{sheet.source} has no column {absent[0]!r}, only {first_few(sheet.header, 20)}."
        )
    return list(dict.fromkeys(map(sheet.called, names)))


def _one_each(sheet: Sheet, names: Sequence[str]) -> bool:
    rows = zip(*(sheet[name] for name in names), strict=True)
    return len(names) > 2 and all(row.count("1") == 1 for row in rows)


def _by_content(sheet: Sheet, names: list[str], classes: Set[str]) -> list[str]:
    matching = [name for name in names if set(sheet[name]) <= classes]
    if matching:
        return [max(matching, key=lambda name: len(set(sheet[name])))]
    indicators = [name for name in names if is_indicator(sheet[name])]
    offers = [[name] for name in names if name not in indicators and _repeats(sheet[name])]
    offers += [indicators] if indicators else []
    if len(offers) == 1:
        return offers[0]
    if not offers:
        raise NoLabels(
            f"{sheet.source} has no column of labels among {first_few(sheet.header, 20)}. "
            "If it has, name it with --label-column."
        )
    candidates = [",".join(offer) for offer in offers]
    commands = [
        f"{typed('label-column', text)} ({_content(sheet, offer)})"
        for text, offer in zip(candidates, offers, strict=True)
    ]
    raise Undecided(
        f"{sheet.source} has several columns that could be the labels. Add one of: "
        f"{first_few(commands, OFFERED)}.",
        candidates,
    )


def _repeats(cells: Sequence[str]) -> bool:
    """As labels do, and captions and measurements do not."""
    values = {name for cell in set(cells) for name in listed(cell) or [cell]} - {""}
    return 2 <= len(values) <= max(FEW_CLASSES, len(cells) / 2)


def _content(sheet: Sheet, names: list[str]) -> str:
    return "0/1 columns" if len(names) > 1 else f"{len(set(sheet[names[0]]) - {''})} values"
