"""Fast training of plant-image models on JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

from plantjax.core.errors import UserError

if TYPE_CHECKING:
    from plantjax.api import Prediction, TrainedRun, default_config, load, load_config, train

__all__ = [
    "Prediction",
    "TrainedRun",
    "UserError",
    "default_config",
    "load",
    "load_config",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, so that `plantjax --help` does not wait for JAX.
    if name in __all__:
        return getattr(importlib.import_module("plantjax.api"), name)
    raise AttributeError(f"module 'plantjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
