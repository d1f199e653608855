"""Describes the timm weights that a backbone can load, and converts them from PyTorch."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

Arrays = dict[str, np.ndarray]
_STATISTICS = {"running_mean": "mean", "running_var": "var"}


@dataclasses.dataclass(frozen=True)
class TimmWeights:
    """A model class sets its `timm_weights` to one of these to load timm's checkpoints."""

    architecture: str
    tag: str  # The timm tag that model.pretrained=imagenet selects.
    convert: Callable[[Arrays], Arrays]  # From timm's names and layouts to the model's.
    normalisation: str = "imagenet"  # Used if the weights come without a config.json.

    @property
    def hub_name(self) -> str:
        return f"timm/{self.architecture}.{self.tag}"


def from_torch(tensors: Arrays, modules: Mapping[str, str]) -> Arrays:
    """Converts conv, linear and BatchNorm weights. `modules` maps timm's module names to ours."""
    arrays = {}
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        if leaf == "weight":
            leaf = "scale" if tensor.ndim == 1 else "kernel"
            tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        if leaf != "num_batches_tracked":
            key = f"{modules[module]}.{_STATISTICS.get(leaf, leaf)}" if module in modules else name
            arrays[key] = np.ascontiguousarray(tensor, np.float32)
    return arrays
