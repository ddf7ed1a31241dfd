"""Debugging on one device: a dry run, overfitting one batch, and a profile."""

import time
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, record_function

from netlib.base.errors import UserError
from netlib.config.recipes import NO_AUGMENTATION
from netlib.config.settings import Given
from netlib.models.classifier import Classifier
from netlib.runs.folder import new_folder
from netlib.runs.opening import Run
from netlib.runs.run import train_and_test
from netlib.runtime.job import Job
from netlib.runtime.terminal import table
from netlib.training.assemble import assemble
from netlib.training.probe import Probe

OVERFIT_STEPS, OVERFIT_WARMUP, OVERFIT_LOSS = 500, 10, 0.05
PROFILE_WARMUP, PROFILE_STEPS = 3, 10
DRY_STEPS = 3
PHASES = ("data", "forward", "backward", "optimizer")


def examine(run: Run, given: Given, job: Job) -> None:
    if run.setup.settings.overfit:
        overfit(run, job)
    elif run.setup.settings.profile:
        profile(run, given, job)
    else:
        dry_run(run, job)


def dry_run(run: Run, job: Job) -> None:
    job.terminal.say(*table(("Layer", "Kind", "Output", "Parameters"), _layers(run.model)))
    # Up to here it was the real run. The rest is on a sample.
    setup = run.setup.with_settings(epochs=1, wandb="disabled")
    setup = replace(setup, dataset=setup.dataset.sample(DRY_STEPS * setup.settings.batch_size))
    train_and_test(replace(run, setup=setup, probe=Probe(setup, run.model, job)), job)
    job.terminal.say("The dry run passed every phase. Only the decoded images were kept.")


def _layers(model: Classifier) -> list[tuple[str, ...]]:
    names = {layer: name for name, layer in model.named_modules() if not any(layer.children())}
    rows: list[tuple[str, ...]] = []

    def note(layer: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor) and not isinstance(layer, nn.Identity):
            count = sum(parameter.numel() for parameter in layer.parameters())
            shape = " x ".join(map(str, output.shape[1:]))
            rows.append((names[layer], type(layer).__name__, shape, f"{count:,}"))

    hooks = [layer.register_forward_hook(note) for layer in names]
    spec = model.spec
    with torch.no_grad():
        model.eval()(torch.zeros(1, spec.channels, spec.image_size, spec.image_size))
    for hook in hooks:
        hook.remove()
    return rows


def overfit(run: Run, job: Job) -> None:
    """Repeat one batch with nothing that resists memorising it, except the model's own dropout."""
    plain: Given = {
        "label_smoothing": 0.0,
        "weight_decay": 0.0,
        "balance": "none",
        **NO_AUGMENTATION,
    }
    learner, batches = assemble(run.setup.with_settings(**plain), run.model, job, run.probe)
    batch = batches.at(0)
    for step in range(1, OVERFIT_STEPS + 1):
        job.watch.check()
        learner.step(batch, step, run.setup.settings.lr * min(1, step / OVERFIT_WARMUP))
        loss, accuracy = (total / batch.size for total in learner.take_tally())
        job.terminal.progress("Overfitting", step, OVERFIT_STEPS)
        if memorised := accuracy == 1 and loss < OVERFIT_LOSS:
            break
    job.terminal.end_progress()
    figures = f"{batch.size} images, loss {loss:.3f}, accuracy {accuracy:.0%} at step {step}"
    if not memorised:
        raise UserError(f"The model could not memorise one batch: {figures}. Try another --lr.")
    job.terminal.say(f"The model memorised one batch: {figures}.")


def profile(run: Run, given: Given, job: Job) -> None:
    learner, batches = assemble(run.setup, run.model, job, run.probe)
    wait = torch.cuda.synchronize if job.device.type == "cuda" else lambda: None

    def take(steps: range) -> int:
        images = 0
        for step in steps:
            job.watch.check()
            with record_function("data"):
                batch = batches.at(step)
            learner.step(batch, step, run.setup.settings.lr / 100)
            images += batch.size
        wait()
        return images

    take(range(PROFILE_WARMUP + batches.order.steps_per_epoch))
    began = time.perf_counter()
    speed = take(range(PROFILE_STEPS)) / (time.perf_counter() - began)
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (job.device.type == "cuda")]
    with torch.profiler.profile(activities=activities) as recorded:
        take(range(PROFILE_STEPS))

    spent = dict.fromkeys(PHASES, 0.0)
    for event in recorded.key_averages():
        if event.key in spent:  # on a GPU, the longer of issuing the work and doing it
            spent[event.key] = max(spent[event.key], event.cpu_time_total, event.device_time_total)
    rows = [
        (phase, f"{total / PROFILE_STEPS / 1000:.2f}", f"{total / sum(spent.values()):.0%}")
        for phase, total in spent.items()
    ]
    folder = Path(given["out"]).expanduser() if "out" in given else new_folder(run.setup.settings)
    folder.mkdir(parents=True, exist_ok=True)
    recorded.export_chrome_trace(str(folder / "trace.json"))
    job.terminal.say(*table(("Phase", "ms per step", "Share"), rows))
    job.terminal.say(f"{speed:,.0f} images/s. Open {folder / 'trace.json'} in a Perfetto viewer.")
