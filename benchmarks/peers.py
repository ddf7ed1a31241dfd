"""What netlib is timed against. Each peer is a whole command that prints one line of JSON.

python -m benchmarks.peers timm FOLDER --model resnet50 --size 64 --batch 32 --epochs 4

FOLDER holds train/, val/ and test/, each with a folder per class: netlib's own split.
"""

import argparse
import json
import time
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from netlib.runtime import hardware

DEVICE = hardware.best_device()
Loader = Iterable[tuple[Tensor, Tensor]]


@torch.no_grad()
def accuracy(model: nn.Module, loader: Loader) -> float:
    model.eval()
    right = [model(images.to(DEVICE)).argmax(1).cpu() == labels.cpu() for images, labels in loader]
    return torch.cat(right).double().mean().item()


def timm_tuned(options: argparse.Namespace) -> dict[str, float]:
    """timm's training script as tuned for these jobs, on timm's public functions."""
    import timm
    from timm.data import create_dataset, create_loader
    from timm.optim import create_optimizer_v2
    from timm.scheduler import create_scheduler_v2

    on_gpu = DEVICE.type == "cuda"
    torch.backends.cudnn.benchmark = True
    loaders: dict[str, Any] = {
        split: create_loader(
            create_dataset("", options.folder, split),
            (3, options.size, options.size),
            options.batch,
            is_training=split == "train",
            scale=(options.crop, 1.0),
            ratio=(1.0, 1.0),
            hflip=0.0,
            color_jitter=0.0,
            crop_pct=1.0,
            num_workers=min(12, torch.get_num_threads()) if on_gpu else 1,
            device=DEVICE,
            pin_memory=on_gpu,
        )
        for split in ("train", "val", "test")
    }
    classes, steps = len(loaders["train"].dataset.reader.class_to_idx), len(loaders["train"])
    if options.model in timm.list_models():
        model: Any = timm.create_model(options.model, num_classes=classes)
    else:
        model = plain_network(options.model, classes, options.size, channels=3)
    model.to(DEVICE, memory_format=torch.channels_last)
    optimizer = create_optimizer_v2(model, "adamw", lr=options.lr, weight_decay=2e-5)
    scheduler, _ = create_scheduler_v2(
        optimizer,
        "cosine",
        options.epochs,
        warmup_epochs=1,
        step_on_epochs=False,
        updates_per_epoch=steps,
    )
    # Where bf16 is emulated it is many times slower than fp32, which would be no fair race.
    autocast = hardware.autocast(DEVICE, hardware.native_precision(DEVICE))
    training_seconds = 0.0
    for epoch in range(options.epochs):
        model.train()
        began = time.perf_counter()
        for step, (images, labels) in enumerate(loaders["train"], epoch * steps + 1):
            with autocast:
                logits = model(images.contiguous(memory_format=torch.channels_last))
                loss = nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step_update(step)
        loss.item()
        training_seconds += time.perf_counter() - began
        with autocast:
            val = accuracy(model, loaders["val"])
    with autocast:
        score = accuracy(model, loaders["test"])
    speed = options.epochs * steps * options.batch / training_seconds
    return {"accuracy": score, "val_accuracy": val, "speed": speed}


def plain_network(name: str, classes: int, size: int, channels: int) -> nn.Module:
    """netlib's architecture as a plain script has it: torch's own layers, layout and start."""
    from torchvision.models import get_model

    from netlib.models.registry import architecture
    from netlib.models.spec import Spec

    if name.startswith("resnet") and channels == 3:
        network: nn.Module = get_model(name, num_classes=classes)
        return network
    make = architecture(name).body
    assert make is not None
    body = make(Spec(name, (), size, channels))
    return nn.Sequential(body.backbone, body.dense, nn.Linear(body.width, classes))


def plain_script(options: argparse.Namespace) -> dict[str, float]:
    """The tutorials' loop: fp32 and a DataLoader. It stops at its target or time limit."""
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    finish = [transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    if options.model.startswith("lenet"):
        channels = 1
        train, test = (
            datasets.FashionMNIST(options.folder, t, transforms.Compose(finish))
            for t in (True, False)
        )
    else:
        channels, resize = 3, transforms.Resize((options.size, options.size))
        train, test = (
            datasets.ImageFolder(
                f"{options.folder}/{split}", transforms.Compose([resize, *extra, *finish])
            )
            for split, extra in (("train", [transforms.RandomAffine(10, (0.1, 0.1))]), ("test", []))
        )
    model = plain_network(options.model, len(train.classes), options.size, channels).to(DEVICE)
    kind = torch.optim.SGD if channels == 1 else torch.optim.Adam
    optimizer, best = kind(model.parameters(), options.lr), 0.0
    deadline = time.monotonic() + 60 * options.minutes
    for epoch in range(1, options.epochs + 1):  # noqa: B007
        model.train()
        for images, labels in DataLoader(train, options.batch, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()
        best = max(best, accuracy(model, DataLoader(test, options.batch)))
        if best >= options.target or time.monotonic() > deadline:
            break
    return {"accuracy": best, "epochs": epoch}


def fastai_frozen(options: argparse.Namespace) -> dict[str, float]:
    from fastai.vision import all as vision

    loaders = vision.ImageDataLoaders.from_folder(
        options.folder, valid="test", item_tfms=vision.Resize(options.size), bs=options.batch
    )
    learner = vision.vision_learner(loaders, f"{options.model}.a1_in1k", metrics=vision.accuracy)
    with learner.no_bar(), learner.no_logging():
        learner.fit_one_cycle(options.epochs, options.lr)
    return {"accuracy": float(learner.recorder.values[-1][-1])}


PEERS = {"timm": timm_tuned, "plain": plain_script, "fastai": fastai_frozen}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder")
    parser.add_argument("--model", required=True)
    for name in ("size", "batch", "epochs"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--target", type=float, default=1.0)
    parser.add_argument("--minutes", type=float, default=3, help="the plain script's time limit")
    parser.add_argument("--crop", type=float, default=0.8, help="the least share of the area")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    print(json.dumps(PEERS[options.peer](options)))


if __name__ == "__main__":
    main()
