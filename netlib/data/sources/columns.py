"""Which of a sheet's columns hold the paths, the labels, the split and the groups."""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from netlib.base.errors import UserError, first_few
from netlib.data.formats.opening import SUFFIXES
from netlib.data.sources.labels import NO, YES, is_indicator, listed
from netlib.data.sources.reading import Reading, typed
from netlib.data.sources.sheet import Sheet, spelling
from netlib.data.split import SPLITS, split_in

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


def locate(sheet: Sheet, reading: Reading, exists: Callable[[str], bool]) -> Roles:
    """All but the labels. `exists` says whether a cell names an image."""
    step = 1 + len(sheet) // TRIED_ROWS
    if sheet.embedded:
        path = sheet.embedded.column
    else:
        usual = _usual(sheet, reading, "path")
        tried = usual if reading.path_column else [*usual, *filter(None, sheet.header)]
        # A row's number may happen to be some file's name, so whole file names come first.
        tried.sort(key=lambda name: not _holds_file_names(name, sheet[name][::step]))
        finding = (name for name in tried if any(map(exists, sheet[name][::step])))
        if not (path := next(finding, "") or next(iter(usual), "")):
            raise NoLabels(
                f"{sheet.source} has no column that names images in or below its folder; its first "
                f"row is {first_few(sheet.header) or 'empty'}. Pass --path-column, or the folder "
                "that holds both the table and the images."
            )
    others = [n for n in sheet.header if n not in ("", path, *_usual(sheet, reading, "label"))]
    splits = _usual(sheet, reading, "split") or [n for n in others if _holds_splits(sheet[n])]
    return Roles(path, [], "".join(splits[:1]), "".join(_usual(sheet, reading, "group")[:1]))


def find_roles(
    sheet: Sheet, reading: Reading, exists: Callable[[str], bool], classes: Set[str] = frozenset()
) -> Roles:
    """`classes` are those known from elsewhere, if any."""
    roles, likely = locate(sheet, reading, exists), _usual(sheet, reading, "label")
    if reading.label_column:
        return roles._replace(labels=likely)
    rest = [name for name in sheet.header if name and name not in roles and any(sheet[name])]
    free = [name for name in rest if spelling(name) not in (*BOOKKEEPING, *SPLIT_FLAGS)]
    likely = [name for name in likely if name != roles.path]
    if sheet.called("x") and sheet.called("y"):  # a place in the image
        likely, free = (
            [n for n in names if spelling(n) not in [*"xywh"]] for names in (likely, free)
        )
    # A class of a table of 0 and 1 may well be called Tag or Target.
    indicators = [name for name in free if is_indicator(sheet[name])]
    if (
        likely
        and likely[0] in indicators
        and not spelling(likely[0]).startswith(("label", "class"))
    ):
        if len(indicators) > 1 and _one_each(sheet, indicators):
            return roles._replace(labels=indicators)
        if len(indicators) > 2:
            raise _undecided(sheet, [likely[:1], indicators])
    return roles._replace(labels=likely[:1] or _by_content(sheet, free, classes))


def splits_in(sheet: Sheet, column: str) -> list[str]:
    """Each row's. Columns such as is_valid and is_test speak together."""
    flags = [name for name in sheet.header if spelling(name) in SPLIT_FLAGS]
    by_column = [_splits(sheet, name) for name in (flags if column in flags else [column])]
    order = ("", *SPLITS)
    return [max(row, key=order.index) for row in zip(*by_column, strict=True)]


def _splits(sheet: Sheet, column: str) -> list[str]:
    meanings = dict.fromkeys(("", "unassigned"), "")
    if flag := SPLIT_FLAGS.get(spelling(column)) or SPLIT_FLAGS.get(f"is{spelling(column)}"):
        meanings |= dict.fromkeys(YES, flag[0]) | dict.fromkeys(NO, flag[1])
    cells = sheet[column]
    splits = {cell: meanings.get(cell.lower(), split_in(cell) or None) for cell in set(cells)}
    for row, cell in enumerate(cells):
        if splits[cell] is None:
            raise UserError(
                f"{sheet.source}, {sheet.place(row)}: the split {cell!r} is not train, val or test."
            )
    return [splits[cell] or "" for cell in cells]


def _usual(sheet: Sheet, reading: Reading, role: str) -> list[str]:
    """The columns that the user named for a role, else those with one of its usual headers."""
    named = {role: _named(sheet, name, role) for role, name in reading.named.items()}
    taken = {name for names in named.values() for name in names}
    found = (sheet.called(name) for name in HEADERS[role])
    return named.get(role) or [name for name in found if name and name not in taken]


def _holds_file_names(header: str, cells: Sequence[str]) -> bool:
    other = any(word in header.lower() for word in ("mask", "seg", "thumb", "depth", "url"))
    return not other and any(cell.lower().endswith(tuple(SUFFIXES)) for cell in cells)


def _holds_splits(cells: Sequence[str]) -> bool:
    values = set(cells) - {"", "UNASSIGNED"}
    splits = {*map(split_in, values)} if len(values) <= FEW_CLASSES else set()
    return len(splits) > 1 and "" not in splits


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
    return all(sum(cell.lower() in YES for cell in row) == 1 for row in rows)


def _by_content(sheet: Sheet, names: list[str], classes: Set[str]) -> list[str]:
    matching = [name for name in names if set(sheet[name]) <= classes]
    if matching:
        return [max(matching, key=lambda name: len(set(sheet[name])))]
    indicators = [name for name in names if is_indicator(sheet[name])]
    offers = [[name] for name in names if name not in indicators and _repeats(sheet[name])]
    offers += [indicators] if indicators else []
    if len(indicators) == len(offers) == 1:  # a lone flag may be a mere remark
        offers += [[name] for name in names if name not in indicators]
    if len(offers) == 1:
        return offers[0]
    if not offers:
        raise NoLabels(
            f"{sheet.source} has no column of labels among {first_few(sheet.header, 20)}. "
            "If it has, name it with --label-column."
        )
    raise _undecided(sheet, offers)


def _undecided(sheet: Sheet, offers: list[list[str]]) -> Undecided:
    candidates = [",".join(offer) for offer in offers]
    commands = [
        f"{typed('label-column', text)} ({_content(sheet, offer)})"
        for text, offer in zip(candidates, offers, strict=True)
    ]
    return Undecided(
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
