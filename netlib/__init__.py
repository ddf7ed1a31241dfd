"""Fast, trustworthy image-classification training on Hugging Face Accelerate."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netlib.predict import Predictor

__all__ = ["Predictor"]


def __getattr__(name: str) -> Any:
    # Imported on first use, because torch would make every --help slow.
    if name == "Predictor":
        from netlib.predict import Predictor

        return Predictor
    raise AttributeError(f"module 'netlib' has no attribute {name!r}")
