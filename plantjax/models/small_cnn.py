"""Four strided convolutions: enough for the demo, and quick on any machine."""

import itertools

import jax
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import layers

WIDTHS = (3, 16, 32, 64, 64)


class SmallCNN(nnx.Module):
    def __init__(self, *, outputs: int, image_size: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.stages = nnx.List(
            layers.ConvNorm(inputs, filters, 3, 2, dtype, rngs)
            for inputs, filters in itertools.pairwise(WIDTHS)
        )
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = layers.head(WIDTHS[-1], outputs, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, S, S, 3] -> float32 [B, outputs]."""
        for stage in self.stages:
            x = nnx.relu(stage(x))
        return self.head(self.dropout(layers.global_mean(x)))
