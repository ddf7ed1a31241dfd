"""ImageNet weights: finding them, their normalisation, and loading them whole or not at all."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from netlib.models.errors import ModelError
from netlib.models.spec import IMAGENET_MEAN, IMAGENET_STD, Body

HUB_FILE = "model.safetensors"
TIMM_VGG_DENSE = {"0": "pre_logits.fc1", "3": "pre_logits.fc2"}


def find_weights(source: str) -> Path:
    """A local safetensors file, or a Hub repository's, downloaded on first use."""
    path = Path(source).expanduser()
    is_repository = source.count("/") == 1 and source[0] not in "./~" and not path.exists()
    if is_repository and path.suffix not in (".safetensors", ".pt", ".pth", ".bin", ".ckpt"):
        return _download(source)
    path = path / HUB_FILE if path.is_dir() else path
    if not path.is_file():
        raise ModelError(f"The weight file {path} does not exist.")
    refusal = (
        f"{path} is not a whole .safetensors file. Other formats are pickles and never loaded."
    )
    if path.suffix != ".safetensors":
        raise ModelError(refusal)
    try:
        with safe_open(path, "pt"):
            return path
    except SafetensorError:
        raise ModelError(refusal) from None


def _download(repository: str) -> Path:
    import huggingface_hub
    from huggingface_hub.constants import HF_HUB_ETAG_TIMEOUT

    try:
        stored = huggingface_hub.try_to_load_from_cache(repository, HUB_FILE)
        if isinstance(stored, str):
            return Path(stored)
        # One plain request first: the download itself retries for half a minute when offline.
        address = huggingface_hub.hf_hub_url(repository, HUB_FILE)
        huggingface_hub.get_hf_file_metadata(address, timeout=HF_HUB_ETAG_TIMEOUT)
        return Path(huggingface_hub.hf_hub_download(repository, HUB_FILE))
    except Exception as error:  # the Hub client lets its HTTP library's errors through
        raise ModelError(
            f"Cannot fetch the weights {repository} ({type(error).__name__}). Download "
            f"https://huggingface.co/{repository}/resolve/main/{HUB_FILE} and pass --weights FILE."
        ) from None


def normalisation_of(name: str, source: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and deviation that the weights were trained with."""
    import_name = source if source.startswith("timm/") and name.startswith("timm/") else name
    if import_name.startswith("timm/"):
        import timm

        bare = import_name.removeprefix("timm/")
        if config := timm.get_pretrained_cfg(bare):
            return tuple(config.mean), tuple(config.std)
    return IMAGENET_MEAN, IMAGENET_STD


def load_backbone(body: Body, path: Path, name: str) -> None:
    """Fill every weight of `body` from a file with torchvision's, timm's or netlib's keys."""
    stored = load_file(path)
    wanted: list[tuple[torch.Tensor, tuple[str, ...]]] = [
        (tensor, (key, f"backbone.{key}")) for key, tensor in body.backbone.state_dict().items()
    ]
    for key, tensor in body.dense.state_dict().items():
        layer, _, kind = key.partition(".")
        aliases = (f"classifier.{key}", f"dense.{key}", f"{TIMM_VGG_DENSE.get(layer)}.{kind}")
        wanted.append((tensor, aliases))
    used = set()
    for tensor, keys in wanted:
        key = next((key for key in keys if key in stored), keys[0])
        # Older files lack batch norm's step counter, which nothing reads.
        found = stored.get(key, torch.tensor(0) if key.endswith("num_batches_tracked") else None)
        if found is None or found.numel() != tensor.numel():
            raise ModelError(f"{path} does not hold {name} weights: {key} is missing or differs.")
        tensor.copy_(found.reshape(tensor.shape))
        used.add(key)
    if extra := [key for key in stored.keys() - used if "layer" in key or "features" in key]:
        raise ModelError(f"{path} does not hold {name} weights: it also has {min(extra)}.")
