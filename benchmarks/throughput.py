"""Training images per second with model, size, batch and augmentation equal.

python -m benchmarks.throughput [MODEL ...]     "ranks" compares two processes with one
"""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.commands import (
    LAUNCH,
    ROOT,
    netlib_run,
    print_header,
    print_row,
    timed,
    training_speed,
)
from netlib.base.parallel import usable_cores
from netlib.base.run_files import Point
from netlib.runs.history import History
from netlib.runtime.process import tune_process
from netlib.runtime.terminal import Terminal

# data, image size, batch: each model's classic job, at sizes that two cores can time.
JOBS = {
    **dict.fromkeys(("lenet", "lenet-relu", "lenet-bn"), ("coil20", 28, 256)),
    **dict.fromkeys(
        ("lenet-wide", "alexnet", "vgg16", "vgg16-bn", "resnet18", "resnet50"), ("coil20", 64, 32)
    ),
    "cnn4": ("dogs-vs-cats", 128, 50),
    "fastnet": ("dogs-vs-cats", 64, 64),
}
SECONDS = 2.5
SIDES = ("plain", "netlib")


def images_per_second(steps: Iterator[int]) -> float:
    """`steps` takes a step and yields its number of images."""
    next(steps)
    next(steps)
    began, images = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        images += next(steps)
    return images / (time.perf_counter() - began)


def plain_steps(model: str) -> Iterator[int]:
    import torch
    from torchvision import transforms
    from torchvision.datasets.folder import pil_loader

    from benchmarks.peers import DEVICE, plain_network
    from netlib.base.observer import SILENT
    from netlib.config.settings import cache_folder, data_folder
    from netlib.data.sources.reading import Reading
    from netlib.data.sources.recognise import index_of

    data, size, batch = JOBS[model]
    index = index_of(data, data_folder(""), cache_folder(""), Reading(), SILENT)
    classes, channels = (
        sorted({entry.label for entry in index.entries}),
        1 if data == "coil20" else 3,
    )
    grey = [transforms.Grayscale()] * (channels == 1)
    prepare = transforms.Compose(
        [
            *grey,
            transforms.Resize((size, size)),
            transforms.RandomAffine(10, (0.1, 0.1)),
            transforms.ToTensor(),
            transforms.Normalize(0.5, 0.5),
        ]
    )

    def load(rows: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        images = [prepare(pil_loader(index.path(row))) for row in rows]
        return torch.stack(images), torch.tensor(
            [classes.index(index.entries[r].label) for r in rows]
        )

    rows: Any = range(len(index.entries))
    loader = torch.utils.data.DataLoader(rows, batch, shuffle=True, collate_fn=load, drop_last=True)
    network = plain_network(model, len(classes), size, channels).to(DEVICE)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    while True:
        for images, labels in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(images.to(DEVICE)), labels.to(DEVICE))
            loss.backward()
            optimizer.step()
            loss.item()
            yield len(labels)


def netlib_speeds(model: str) -> tuple[float, float]:
    """Of the real loop, with its history and checks, and of the step alone on a ready batch."""
    tune_process(usable_cores())
    from netlib.runtime.job import Job
    from netlib.runtime.stopping import Stopped, StopWatch
    from netlib.training.assemble import assemble
    from netlib.training.loop import Trainer
    from netlib.training.probe import Probe
    from netlib.training.setup import Setup, index_and_settings

    data, size, batch = JOBS[model]
    given = {"data": data, "model": model, "image_size": size, "batch_size": batch, "epochs": 1000}
    given |= {
        "optimizer": "adam",
        "lr": 1e-4,
        "augment": False,
        "rotate": 10.0,
        "shift": 0.1,
        "log_every": 5,
    }
    job = Job(usable_cores(), StopWatch(0, None, whole_process=True))
    setup = Setup.of(*index_and_settings(given, job), None, job)
    with tempfile.TemporaryDirectory() as scratch:
        job.terminal = Terminal(silent=True)
        network = setup.new_model()
        probe = Probe(setup, network, job)
        learner, batches = assemble(setup, network, job, probe)
        ready = batches.at(0)

        def bare_steps() -> Iterator[int]:
            while True:
                learner.step(ready, 0, 1e-6)
                yield ready.size

        bare = images_per_second(bare_steps())
        trainer = Trainer(setup, learner, batches, job, Path(scratch), "")
        history = History(Path(scratch, "history"), [], lambda point: None)
        deadline = time.perf_counter() + SECONDS

        def record(point: Point) -> None:
            history.add(point)
            if time.perf_counter() > deadline:
                raise Stopped(0)

        with contextlib.suppress(Stopped):
            trainer.fit(record, probe)
    return training_speed(trainer.progress.history), bare


def ranks() -> None:
    job = "--data digits --model fastnet --image-size 28 --batch-size 256 --epochs 5".split()
    one, two = (
        netlib_run(*job, launcher=launcher, OMP_NUM_THREADS="1").speed
        for launcher in (LAUNCH, (ROOT / "launch/processes.sh", 2))
    )
    print(
        f"\nfastnet on one-thread ranks: {one:,.0f} images/s, on two {two:,.0f} ({two / one:.2f}x)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*JOBS, "ranks"])
    parser.add_argument("--side", choices=SIDES, help="time one side, in a process of its own")
    options = parser.parse_args()
    if options.side:
        model = options.models[0]
        print(
            *netlib_speeds(model)
            if options.side == "netlib"
            else [images_per_second(plain_steps(model))]
        )
        return
    print_header(
        "Model",
        "Size",
        "Batch",
        "Plain loop",
        "netlib",
        "Times the plain loop",
        "Share of the bare step",
    )
    for model in filter(JOBS.__contains__, options.models):
        outputs = (
            timed(sys.executable, "-m", __spec__.name, model, "--side", side)[1] for side in SIDES
        )
        plain, ours, bare = (
            float(word) for output in outputs for word in output.splitlines()[-1].split()
        )
        print_row(
            f"`{model}`",
            *JOBS[model][1:],
            f"{plain:,.0f}",
            f"{ours:,.0f}",
            f"{ours / plain:.1f}",
            f"{ours / bare:.0%}",
        )
    if "ranks" in options.models:
        ranks()


if __name__ == "__main__":
    main()
