"""Everything that is settled before the first step: settings, data, model and run folder."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import xxhash

from data.cache import cached_images
from data.dataset import Dataset, split_dataset
from data.decode import Shape
from data.errors import UserError
from data.index import Index
from data.named import with_arc_split
from data.parallel import interruptibly
from data.sources import index_of, is_skewed, outline_of
from data.split import SPLITS, SplitRule
from data.table import Columns, write_table
from netlib import run_folder
from netlib.hardware import native_precision
from netlib.job import Job
from netlib.models.classifier import Classifier
from netlib.models.pretrained import find_weights, normalisation_of
from netlib.models.registry import architecture, build
from netlib.models.spec import IMAGENET_MEAN, IMAGENET_STD, Spec
from netlib.recipes import resolve
from netlib.run_folder import Identity
from netlib.settings import Given, Settings, cache_folder, data_folder


@dataclass(frozen=True)
class Plan:
    settings: Settings
    dataset: Dataset
    model: Classifier
    folder: Path
    identity: Identity
    skewed: bool
    finished: bool


@contextlib.contextmanager
def planned(given: Given, job: Job) -> Iterator[Plan]:
    """The plan of a new or resumed run, whose folder stays claimed inside the block."""
    with contextlib.ExitStack() as held:
        with job.together(slow=True):
            index = _index(given, job)
            settings = resolve(given, outline_of(index), job.device)
            _check_device(settings, job)
        # Nodes may differ in hardware and in their cache folder; the main one picks the recipe.
        own_paths = {name: getattr(settings, name) for name in ("data", "data_dir", "cache_dir")}
        settings = replace(job.from_main(settings), **own_paths)
        if settings.debugging:
            scratch = held.enter_context(TemporaryDirectory(prefix="netlib-"))
            index, settings = _cut_down(index, settings, scratch)

        folder, earlier = Path(settings.out).expanduser(), None
        with job.together(slow=True):
            if job.is_main and settings.out:
                held.callback(run_folder.claim(folder).release)
                earlier = run_folder.read_identity(folder)
        if earlier := job.from_main(earlier):
            settings = earlier.continued(settings, given, folder)
            _check_device(settings, job)
        if settings.precision == "bf16" and native_precision(job.device) != "bf16":
            job.terminal.notice("This hardware emulates bf16, which is far slower than fp32.")

        with job.together(slow=True):
            weights = _weights(settings, job)
            dataset = _dataset(index, settings, job)
            model = _model(settings, dataset, weights)
            identity = Identity(asdict(settings), list(given), _describe(dataset), _digest(weights))
            if earlier:
                earlier.check_inputs(identity, folder)
        if any(other != identity.data for other in job.gather(identity.data)):
            raise UserError("The nodes of this job see different images. Give each the same data.")

        finished = False
        with job.together(slow=True):
            if job.is_main:
                if not settings.out:
                    folder = run_folder.new_folder(settings)
                    held.callback(run_folder.claim(folder).release)
                finished = (folder / run_folder.RESULT).exists()
                if not earlier:
                    run_folder.write_identity(folder, identity)
                if not finished:
                    run_folder.write_config(folder, settings)
                    _write_split(folder, dataset)
        folder, identity, finished = job.from_main((folder, earlier or identity, finished))
        skewed = is_skewed(dataset.labels[dataset.rows["train"]].tolist())
        yield Plan(settings, dataset, model, folder, identity, skewed, finished)


def _index(given: Given, job: Job) -> Index:
    folders = data_folder(given.get("data_dir", "")), cache_folder(given.get("cache_dir", ""))
    return index_of(given["data"], *folders, Columns.from_options(given), job.observer)


def _check_device(settings: Settings, job: Job) -> None:
    if settings.precision == "fp16" and job.device.type == "cpu":
        raise UserError("fp16 needs a GPU. On a CPU, use --precision bf16.")
    if settings.debugging and job.world_size > 1:
        raise UserError("--dry-run, --overfit and --profile use one process: python train.py ...")


def _cut_down(index: Index, settings: Settings, scratch: str) -> tuple[Index, Settings]:
    """A few batches of every class, in folders that vanish, so that debugging starts at once."""
    quiet = replace(settings, out=f"{scratch}/run", cache_dir=scratch, wandb="disabled")
    one_epoch = replace(quiet, epochs=1, split="random", fold="")
    return index.sample(3 * settings.batch_size), one_epoch


def _weights(settings: Settings, job: Job) -> Path | None:
    if not settings.pretrained:
        return None
    source = settings.weights or architecture(settings.model).hub
    if not source:
        raise UserError(
            f"The Hub has no ImageNet weights for {settings.model}. Pass --weights FILE."
        )
    return interruptibly(lambda: find_weights(source), job.watch.check)


def _dataset(index: Index, settings: Settings, job: Job) -> Dataset:
    if settings.split == "arc":
        index = with_arc_split(index, settings.seed)
    cache = cache_folder(settings.cache_dir)
    threads = job.threads * job.processes_on_node  # one process decodes while the others wait
    shape = Shape(settings.image_size, fit=settings.fit)
    images = cached_images(index, shape, cache, threads, job.observer)
    shares = settings.val_fraction, settings.test_fraction
    rule = SplitRule(settings.seed, *shares, settings.fold_numbers())
    return split_dataset(index, images, rule, job.observer)


def _model(settings: Settings, dataset: Dataset, weights: Path | None) -> Classifier:
    channels = dataset.images.shape.channels
    mean, std = _normalisation(settings, dataset)
    if len(mean) > channels and not settings.pretrained:
        mean, std = (sum(mean) / len(mean),), (sum(std) / len(std),)
    spec = Spec(
        name=settings.model,
        classes=tuple(dataset.classes),
        image_size=settings.image_size,
        channels=channels,
        fit=settings.fit,
        mean=mean,
        std=std,
        pretrained=settings.pretrained,
        precision=settings.precision,
        white=dataset.images.shape.white,
    )
    torch.default_generator.manual_seed(settings.seed)
    model = build(spec, weights)
    if settings.freeze:
        model.freeze(settings.train_dense)
    learning_statistics = (m.training and "BatchNorm" in type(m).__name__ for m in model.modules())
    if settings.batch_size == 1 and any(learning_statistics):
        raise UserError(f"{settings.model} has batch norm, which needs --batch-size 2 or more.")
    return model


def _normalisation(
    settings: Settings, dataset: Dataset
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if settings.normalize == "half":
        return (0.5,), (0.5,)
    if settings.normalize == "imagenet":
        return IMAGENET_MEAN, IMAGENET_STD
    if settings.pretrained:
        return normalisation_of(settings.model, settings.weights)
    return dataset.mean_and_deviation()


def _describe(dataset: Dataset) -> dict[str, str]:
    return {s: f"{len(dataset.rows[s])} images ({dataset.fingerprint(s)[:12]})" for s in SPLITS}


def _digest(weights: Path | None) -> str:
    if weights is None:
        return ""
    with weights.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _write_split(folder: Path, dataset: Dataset) -> None:
    index = dataset.index
    rows = (
        (index.path(row), index.entries[row].label, split)
        for split in SPLITS
        for row in dataset.rows[split].tolist()
    )
    write_table(folder / run_folder.SPLIT, ("path", "label", "split"), rows)
