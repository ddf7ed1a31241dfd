"""Starting a new run, or taking up the one that its folder holds."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

from netlib.base.cells import write_table
from netlib.base.errors import UserError
from netlib.base.run_files import CONFIG, IDENTITY, RESULT, SPLIT
from netlib.config.idle import idle_on_images, idle_options, object_to
from netlib.config.options import Options
from netlib.config.recipes import UNDECIDED_READING
from netlib.config.settings import Given, Settings
from netlib.config.stored import write_config
from netlib.data.dataset import Dataset
from netlib.data.index import Index
from netlib.data.split import SPLITS
from netlib.models.classifier import Classifier
from netlib.models.own import NetworkFunction, find_function, is_own
from netlib.models.registry import architecture
from netlib.runs.failures import explained_failures
from netlib.runs.folder import (
    Identity,
    check_usable,
    claim,
    new_folder,
    read_identity,
    write_identity,
)
from netlib.runtime.hardware import native_precision
from netlib.runtime.job import Job
from netlib.runtime.stopping import Stopped
from netlib.training.probe import Probe
from netlib.training.setup import Setup, index_and_settings
from netlib.training.strategy import Strategy


@dataclass(frozen=True)
class Run:
    setup: Setup
    model: Classifier
    probe: Probe
    folder: Path
    identity: Identity
    finished: bool


@contextlib.contextmanager
def opened(options: Options, function: NetworkFunction | None, job: Job) -> Iterator[Run]:
    """The run, whose folder stays claimed inside the block. `function` is a model passed as one."""
    given = options.given
    index, settings = index_and_settings(_stored_reading(given, job) | given, job, options.images)
    with contextlib.ExitStack() as held:
        with job.together(slow=True):
            _check(settings, options, index, job)
            if function is None and is_own(given.get("model", "")):
                function = find_function(given["model"])
        scratch = (
            held.enter_context(TemporaryDirectory(prefix="netlib-")) if settings.debugging else ""
        )
        if settings.overfit or settings.profile:
            index, settings = _cut_down(index, settings, scratch)

        folder, earlier = Path(settings.out).expanduser(), None
        with job.together(slow=True):
            if job.is_main and settings.out:
                if settings.dry_run:
                    check_usable(folder)
                else:
                    held.callback(claim(folder).release)
                earlier = read_identity(folder)
        if earlier := job.from_main(earlier):
            settings = earlier.continued(settings, options, folder)
        with job.together():
            _check_device(settings, job)

        with explained_failures(settings):
            setup = Setup.of(index, settings, function, job, earlier.copies if earlier else None)
            with job.together(slow=True):
                model = setup.new_model()
            if earlier:
                probe, choices = Probe(setup, model, job), earlier.choices
            else:
                strategy = _settled(setup, model, options, job)
                setup, probe, choices = strategy.setup, strategy.probe, strategy.choices
            with job.together(slow=True):
                fingerprints = _describe(setup.dataset), setup.start.fingerprint(model)
                decided = choices, setup.dataset.copies
                identity = Identity(asdict(setup.settings), list(given), *fingerprints, *decided)
                if earlier:
                    earlier.check_inputs(identity, folder)
        if any(other != identity.data for other in job.gather(identity.data)):
            raise UserError("The nodes of this job see different images. Give each the same data.")

        finished = False
        with job.together(slow=True):
            if job.is_main:
                if settings.dry_run:
                    folder = Path(scratch)
                elif not settings.out:
                    folder = new_folder(settings)
                    held.callback(claim(folder).release)
                finished = (folder / RESULT).exists()
                if not earlier:
                    write_identity(folder, identity)
                if not finished:
                    write_config(folder / CONFIG, setup.settings)
                    _write_split(folder, setup.dataset)
        run = Run(setup, model, probe, *job.from_main((folder, earlier or identity, finished)))
        try:
            with explained_failures(settings, run.folder):
                yield run
        except Stopped as stop:
            stop.folder = run.folder
            raise


def _stored_reading(given: Given, job: Job) -> Given:
    """A run that goes on reads its data as it did at first."""
    earlier = None
    with job.together(slow=True):
        if job.is_main and "out" in given:
            earlier = read_identity(Path(given["out"]).expanduser())
    earlier = job.from_main(earlier)
    return {name: earlier.settings[name] for name in UNDECIDED_READING} if earlier else {}


def _check(settings: Settings, options: Options, index: Index, job: Job) -> None:
    """Before any folder is made. What a stored run once accepted, it accepts again."""
    if settings.out and (Path(settings.out).expanduser() / IDENTITY).exists():
        return
    if job.is_main:
        _check_device(settings, job, quietly=True)
        dense, head = architecture(settings.model).dense, not is_own(settings.model)
        splits = set(SPLITS) if settings.split == "arc" else index.splits
        object_to(idle_options(settings, splits, dense, head), options, job.terminal.notice)


def _check_device(settings: Settings, job: Job, quietly: bool = False) -> None:
    if settings.precision == "fp16" and job.device.type == "cpu":
        raise UserError("fp16 needs a GPU. On a CPU, use --precision bf16.")
    if settings.debugging and job.world_size > 1:
        raise UserError("--dry-run, --overfit and --profile use one process: python train.py ...")
    if settings.precision == "bf16" and native_precision(job.device) != "bf16" and not quietly:
        job.terminal.notice("This hardware emulates bf16, which is far slower than fp32.")


def _settled(setup: Setup, model: Classifier, options: Options, job: Job) -> Strategy:
    settings, channels = setup.settings, setup.dataset.images.shape.channels
    object_to(idle_on_images(settings, channels), options, job.terminal.notice)
    if settings.overfit or settings.profile:
        options = replace(options, given=options.given | {"epochs": settings.epochs})
    strategy = Strategy(setup, model, options, job)
    strategy.settle()
    strategy.setup.freeze(model)
    return strategy


def _cut_down(index: Index, settings: Settings, scratch: str) -> tuple[Index, Settings]:
    """A few batches of every class, in folders that vanish, so that they start at once."""
    quiet = replace(settings, out=f"{scratch}/run", cache_dir=scratch, wandb="disabled")
    one_epoch = replace(quiet, epochs=1, split="random", fold="")
    return index.sample(3 * settings.batch_size), one_epoch


def _describe(dataset: Dataset) -> dict[str, str]:
    return {s: f"{len(dataset.rows[s])} images ({dataset.fingerprint(s)[:12]})" for s in SPLITS}


def _write_split(folder: Path, dataset: Dataset) -> None:
    def rows(split: str) -> Iterable[tuple[str, str, str]]:
        entries = dataset.index.columns.take(dataset.rows[split])
        return zip(
            map(dataset.index.pictures.address, entries.names), entries.labels, repeat(split)
        )

    write_table(folder / SPLIT, ("path", "label", "split"), chain.from_iterable(map(rows, SPLITS)))
