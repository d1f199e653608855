"""The CNN of a TensorFlow tutorial on bean leaves, with Keras's padding and initialisation."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import layers
from plantjax.models.staged import LINEAR, Grid, Head, HeadDesign, Staged, require_minimum

FILTERS = 15


class Stage(nnx.Module):
    def __init__(self, inputs: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.conv = layers.Conv(
            inputs,
            FILTERS,
            10,
            stride=2,
            pad=4,
            bias=True,
            init=layers.GLOROT,
            dtype=dtype,
            rngs=rngs,
        )
        self.dropout = nnx.Dropout(0.25, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        if x.shape[1] % 2:  # Keras's "same" padding adds one more pixel after an odd side.
            x = jnp.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)])
        # ReLU commutes with max-pooling, and is 16 times cheaper after it.
        return self.dropout(nnx.relu(self.conv(x, pool=4)))


class BeansCNN(Staged):
    grid = Grid(first=32, spacing=64)

    def __init__(
        self,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        head: HeadDesign = LINEAR,
        channels: int = 3,
    ) -> None:
        require_minimum(image_size, 55, "beans_cnn")
        self.stages = nnx.List(Stage(inputs, dtype, rngs) for inputs in (channels, FILTERS))
        side = image_size
        for _ in self.stages:
            side = math.ceil(side / 2) // 4
        self.head = Head(head, side, FILTERS, outputs, init=layers.GLOROT, dtype=dtype, rngs=rngs)
