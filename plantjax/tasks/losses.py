"""What the config can change about a training loss."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

Loss = Callable[[jax.Array, jax.Array], jax.Array]  # Outputs and targets [B, ...] -> float32 [B].
MASK_LOSSES = ("dice", "cross_entropy", "both")


@dataclasses.dataclass(frozen=True)
class LossOptions:
    """The config's `train` keys of these names."""

    mask_loss: str = "both"
    label_smoothing: float = 0
    class_weighting: float = 0

    def class_weights(self, class_sizes: np.ndarray) -> np.ndarray:
        """float32 [K]. Their mean over the data is 1, so the learning rate keeps its meaning."""
        weights = np.maximum(class_sizes, 1) ** -float(self.class_weighting)
        return (weights / np.average(weights, weights=class_sizes)).astype(np.float32)
