"""How a backbone says which of timm's weights it can load."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

Arrays = dict[str, np.ndarray]
_STATISTICS = {"running_mean": "mean", "running_var": "var"}


@dataclasses.dataclass(frozen=True)
class TimmWeights:
    """A model class that has one of these as `timm_weights` can start from timm's files."""

    architecture: str
    tag: str  # Of the weights that model.pretrained=imagenet stands for.
    convert: Callable[[Arrays], Arrays]  # From timm's names and layouts to the model's.
    normalisation: str = "imagenet"  # For a file that comes without its config.json.

    @property
    def hub_name(self) -> str:
        return f"timm/{self.architecture}.{self.tag}"


def from_torch(tensors: Arrays, modules: Mapping[str, str]) -> Arrays:
    """Converts convolutions, dense layers and norms. `modules` has our name for each of timm's."""
    arrays = {}
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        if leaf == "weight":
            leaf = "scale" if tensor.ndim == 1 else "kernel"
            tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        if leaf != "num_batches_tracked":
            ours = f"{modules[module]}.{_STATISTICS.get(leaf, leaf)}" if module in modules else name
            arrays[ours] = np.ascontiguousarray(tensor, np.float32)
    return arrays
