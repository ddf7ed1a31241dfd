"""hf:owner/name, a dataset on the Hugging Face Hub."""

from pathlib import Path

from netlib.base.errors import UserError
from netlib.base.observer import Observer
from netlib.base.parallel import interruptibly
from netlib.data.sources.reading import HUB_PREFIX


def hub_folder(data: str, observer: Observer) -> Path:
    """Its files in the Hub's own cache. A path after the name picks one folder of it."""
    import huggingface_hub

    parts = data.removeprefix(HUB_PREFIX).removeprefix("//datasets/").strip("/").split("/")
    repository, folder = "/".join(parts[:2]), "/".join(parts[2:])
    if len(parts) < 2 or ".." in parts:
        raise UserError(f"--data {data} must have the form {HUB_PREFIX}owner/name.")
    wanted = f"{folder}/*" if folder else None

    def download() -> str:
        try:
            return str(
                huggingface_hub.snapshot_download(
                    repository, repo_type="dataset", allow_patterns=wanted
                )
            )
        except Exception as error:  # the Hub client lets its HTTP library's errors through
            raise UserError(
                f"Cannot fetch the dataset {repository} ({type(error).__name__}). Check its name, "
                "run `hf auth login` if it is private, or download it and pass the folder."
            ) from None

    path = Path(interruptibly(download, observer.check_stop), folder)
    if not path.is_dir():
        raise UserError(f"The dataset {repository} has no folder {folder}.")
    return path
