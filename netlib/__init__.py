"""Fast, trustworthy image-classification training on Hugging Face Accelerate."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netlib.api import Result, fit
    from netlib.base.errors import UserError
    from netlib.inference.predictor import Predictor
    from netlib.runtime.stopping import Stopped

__all__ = ["Predictor", "Result", "Stopped", "UserError", "fit"]
_HOMES = {
    "fit": "api",
    "Result": "api",
    "Predictor": "inference.predictor",
    "Stopped": "runtime.stopping",
    "UserError": "base.errors",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, because torch would make every --help slow.
    if name not in _HOMES:
        raise AttributeError(f"module 'netlib' has no attribute {name!r}")
    return getattr(importlib.import_module(f"netlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
