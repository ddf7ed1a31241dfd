"""The fine-tuning script that a practised user would write: the suite's peer.

python -m benchmarks.reference FOLDER [--no-flip]

FOLDER holds train/ and test/, each with a folder per class. It prints one line of JSON.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from netlib.runtime import hardware

MODEL, SIZE, EPOCHS, BATCH = "convnext_tiny.fb_in22k", 128, 3, 16
BODY_RATE, HEAD_RATE, RISE = 2e-4, 3e-3, 0.2
ZOOM, SHIFT = 0.15, 0.05
DEVICE = hardware.best_device()


def load(folder: Path, classes: list[str]) -> tuple[Tensor, Tensor]:
    def pixels(path: Path) -> np.ndarray:
        with Image.open(path) as image:
            return np.array(image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))

    paths = sorted(folder.glob("*/*"))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = torch.from_numpy(np.stack(list(pool.map(pixels, paths))))
    labels = torch.tensor([classes.index(path.parent.name) for path in paths])
    return images.permute(0, 3, 1, 2).to(DEVICE), labels.to(DEVICE)


def normalised(images: Tensor) -> Tensor:
    statistics = (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    mean, std = torch.tensor(statistics, device=DEVICE)[..., None, None]
    return ((images / 255 - mean) / std).contiguous(memory_format=torch.channels_last)


def augmented(images: Tensor, flip: bool) -> Tensor:
    matrices = torch.zeros(len(images), 2, 3)
    matrices[:, 0, 0] = matrices[:, 1, 1] = 1 - ZOOM * torch.rand(len(images))
    matrices[:, :, 2] = 2 * SHIFT * (2 * torch.rand(len(images), 2) - 1)
    if flip:
        matrices[torch.rand(len(images)) < 0.5, 0, 0] *= -1
    grid = functional.affine_grid(matrices.to(DEVICE), list(images.shape), align_corners=False)
    return functional.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)


def fine_tune(folder: Path, flip: bool) -> float:
    classes = sorted(path.name for path in (folder / "train").iterdir())
    images, labels = load(folder / "train", classes)
    model = timm.create_model(MODEL, pretrained=True, num_classes=len(classes))
    model.to(DEVICE).to(memory_format=torch.channels_last)
    head = list(model.get_submodule("head.fc").parameters())
    for parameter in head:
        nn.init.zeros_(parameter)
    body = [p for name, p in model.named_parameters() if not name.startswith("head.fc")]
    groups = [{"params": body, "lr": BODY_RATE}, {"params": head, "lr": HEAD_RATE}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.02, fused=True)
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(images)).split(BATCH)]

    def share_of_rate(step: int) -> float:
        done = (step + 0.5) / len(batches)
        return min(done / RISE, (1 - done) / (1 - RISE))

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_rate)
    autocast = hardware.autocast(DEVICE, hardware.native_precision(DEVICE))
    for rows in batches:
        inputs = normalised(augmented(images[rows], flip))
        with autocast:
            loss = functional.cross_entropy(model(inputs), labels[rows], label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()

    images, labels = load(folder / "test", classes)
    with torch.no_grad(), autocast:
        logits = torch.cat([model.eval()(normalised(batch)) for batch in images.split(32)])
    return (logits.argmax(1) == labels).double().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--flip", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    print(json.dumps({"accuracy": fine_tune(options.folder, options.flip)}))


if __name__ == "__main__":
    main()
