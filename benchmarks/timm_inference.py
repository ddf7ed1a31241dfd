"""timm's inference loop at its fastest: channels-last, bf16 where native, and a loader worker.

python -m benchmarks.timm_inference MODEL_FOLDER PHOTO_OR_FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image

from netlib.runtime.hardware import autocast, best_device, native_precision

BATCH = 16


@torch.inference_mode()
def main() -> None:
    source, device = Path(sys.argv[2]), best_device()
    paths: Any = sorted(source.glob("*.jpg")) if source.is_dir() else [source]
    model: Any = timm.create_model(f"local-dir:{sys.argv[1]}", pretrained=True).eval()
    model.to(device, memory_format=torch.channels_last)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def load(batch: list[Path]) -> Any:
        return batch, torch.stack([prepare(Image.open(path).convert("RGB")) for path in batch])

    workers = {"num_workers": 1, "multiprocessing_context": "fork"} if len(paths) > BATCH else {}
    options: Any = {"collate_fn": load, **workers}
    for batch, images in torch.utils.data.DataLoader(paths, BATCH, **options):
        with autocast(device, native_precision(device)):
            logits = model(images.to(device, memory_format=torch.channels_last))
        for path, at in zip(batch, logits.argmax(1).tolist(), strict=True):
            print(path, model.pretrained_cfg["label_names"][at])


if __name__ == "__main__":
    main()
