"""Finding pretrained weights: an earlier run's, a local file, or a Hub repository's."""

from pathlib import Path

from safetensors import SafetensorError

from netlib.base.errors import UserError
from netlib.base.run_files import IDENTITY, model_file
from netlib.models.saved import read_model
from netlib.models.tensor_file import is_ours

HUB_FILE = "model.safetensors"


def find_weights(source: str, by_hand: Path) -> Path:
    """A repository's are downloaded on first use, unless the user has put them in `by_hand`."""
    if _is_repository(source):
        copy = by_hand / f"{source}.safetensors"
        if not copy.exists():
            return _download(source, copy)
        source = str(copy)
    if path := earlier_model(source):
        read_model(path)  # for its checksum
    return path or _local(source)


def earlier_model(source: str) -> Path | None:
    """The model file, if `source` is one that netlib wrote, or its run."""
    if _is_repository(source):
        return None
    path = _local(source)
    try:
        return path if is_ours(path) else None
    except SafetensorError:
        raise _not_whole(path) from None


def _is_repository(source: str) -> bool:
    path = Path(source).expanduser()
    a_file = path.suffix in (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
    # runs/misspelt is a mistake in a path, and the Hub need not hear of it.
    of_runs = any(path.parent.glob(f"*/{IDENTITY}"))
    named = source.count("/") == 1 and source[0] not in "./~"
    return named and not (path.exists() or a_file or of_runs)


def _local(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        path = model_file(path) if (path / IDENTITY).exists() else path / HUB_FILE
    if not path.is_file():
        raise UserError(f"The weight file {path} does not exist.")
    if path.suffix != ".safetensors":
        raise _not_whole(path)
    return path


def _not_whole(path: Path) -> UserError:
    return UserError(
        f"{path} is not a whole .safetensors file. Other formats are pickles and never loaded."
    )


def _download(repository: str, copy: Path) -> Path:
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
            f"https://huggingface.co/{repository}/resolve/main/{HUB_FILE} and save it as {copy}"
        ) from None
