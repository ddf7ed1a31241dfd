"""Finding pretrained weights: a local file, or a Hub repository's."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from netlib.base.errors import UserError
from netlib.models.saved import read_model

HUB_FILE = "model.safetensors"


def find_weights(source: str) -> Path:
    """A local safetensors file, or a Hub repository's, downloaded on first use."""
    path = Path(source).expanduser()
    is_repository = source.count("/") == 1 and source[0] not in "./~" and not path.exists()
    if is_repository and path.suffix not in (".safetensors", ".pt", ".pth", ".bin", ".ckpt"):
        return _download(source)
    path = path / HUB_FILE if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"The weight file {path} does not exist.")
    refusal = (
        f"{path} is not a whole .safetensors file. Other formats are pickles and never loaded."
    )
    if path.suffix != ".safetensors":
        raise UserError(refusal)
    try:
        with safe_open(path, "pt") as file:
            ours = "architecture" in (file.metadata() or {})
    except SafetensorError:
        raise UserError(refusal) from None
    if ours:
        read_model(path)  # for its checksum
    return path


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
        raise UserError(
            f"Cannot fetch the weights {repository} ({type(error).__name__}). Download "
            f"https://huggingface.co/{repository}/resolve/main/{HUB_FILE} and pass --weights FILE."
        ) from None
