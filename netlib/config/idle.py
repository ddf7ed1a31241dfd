"""Options that would do nothing in this run. Whoever set one expects something else."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from netlib.base.errors import UserError
from netlib.config.options import Options
from netlib.config.settings import Settings, flag
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.sources.reading import READING_OPTIONS, ROLES, TABLE_SUFFIXES

Reasons = dict[str, str]  # by option

# The manual says of these that they apply only where they can, so they are never refused.
CONDITIONAL = ("val_fraction", "test_fraction", "train_dense")


def idle_reading(given: Mapping[str, Any]) -> Reasons:
    data, reasons = given["data"], {}
    if given.get("class_depth") and (data in CATALOGUE or data.lower().endswith(TABLE_SUFFIXES)):
        reasons["class_depth"] = "--data is not a folder"
    if given.get("class_depth") and any(given.get(f"{role}_column") for role in ROLES):
        reasons["class_depth"] = "the labels come from a table"
    if data in CATALOGUE:
        tabular = (name for name in READING_OPTIONS if name.endswith(("_column", "_separator")))
        reasons |= {name: f"{data} has no table" for name in tabular if given.get(name)}
    return reasons


def idle_options(settings: Settings, splits: Set[str], dense: bool, head: bool) -> Reasons:
    """`splits` are those that the data gives. The model may lack `dense` layers and a `head`."""
    reasons = idle_reading(vars(settings))
    if settings.schedule != "step":
        reasons["step_epochs"] = "it needs --schedule step"
    if settings.train_dense and not (settings.freeze and dense):
        reasons["train_dense"] = "it needs --freeze and a model with dense layers"
    if settings.freeze and not (settings.train_dense and dense):
        reasons["backbone_lr_scale"] = "--freeze trains only the head"
    if not head:
        reasons["backbone_lr_scale"] = "your own network trains at one rate"
    if settings.freeze or not head:
        why = "--freeze trains only the head" if head else "your own network trains at one rate"
        reasons["layer_decay"] = why
    if settings.freeze:
        reasons |= dict.fromkeys(("frozen_stages", "train_depthwise"), reasons["layer_decay"])
    if not settings.probe:
        reasons["head_start"] = "it needs --probe"
    if not settings.weights:
        reasons["inherit"] = "it needs --weights RUN"
    if settings.recipe == "classic":
        reasons["effort"] = "a classic recipe is fixed"
    carved = [split for split in ("test", "val") if split not in splits]
    for split in {"test", "val"} - set(carved):
        reasons[f"{split}_fraction"] = f"the {split} split is given"
    if settings.fold and carved:
        reasons[f"{carved[0]}_fraction"] = f"--fold sets the size of the {carved[0]} split"
    return reasons


def idle_on_images(settings: Settings, channels: int) -> Reasons:
    kind = "are grey" if channels == 1 else f"have {channels} bands"
    return {"hue": f"the images {kind}"} if settings.hue and channels != 3 else {}


def object_to(reasons: Reasons, options: Options, notice: Callable[[str], None]) -> None:
    """Refuse what was typed for this run. A file may serve many runs, and gets a notice."""
    for name in _set_by_user(reasons, options):
        objection = f"{flag(name)} does nothing here: {reasons[name]}."
        if name in options.typed and name not in CONDITIONAL:
            raise UserError(f"{objection} Leave it out.")
        notice(objection)


def _set_by_user(names: Iterable[str], options: Options) -> list[str]:
    return sorted(name for name in names if name in options.given.keys() - options.stored)
