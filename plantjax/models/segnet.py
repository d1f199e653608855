"""SegNet (Badrinarayanan et al. 2017): a VGG-16 encoder and a mirrored, unpooling decoder."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import layers
from plantjax.models.kernels import unpooling
from plantjax.models.staged import Staged, require_multiple

STAGES = ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))  # (width multiplier, convolutions)


class SegNet(Staged):
    def __init__(
        self,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        width: int = 64,
    ) -> None:
        require_multiple(image_size, 2 ** len(STAGES))
        self.stages, self.decoder = nnx.List[nnx.Sequential](), nnx.List[nnx.Sequential]()
        inputs = 3
        for factor, count in STAGES:
            widths = [factor * width] * count
            self.stages.append(layers.conv_stack([inputs, *widths], 3, dtype, rngs))
            # The head stands in for the last convolution of the outermost decoder stage.
            mirrored = [*widths, inputs] if len(self.decoder) else widths
            self.decoder.append(layers.conv_stack(mirrored, 3, dtype, rngs))
            inputs = factor * width
        self.head = layers.Conv(
            width, outputs, 3, bias=True, init=layers.TORCH_DEFAULT, dtype=jnp.float32, rngs=rngs
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, S, S, 3] -> float32 [B, S, S, outputs]."""
        indices = []
        for stage in self.stages:
            x, argmax = unpooling.pool(stage(x))
            indices.append(argmax)
        for stage in reversed(self.decoder):
            x = stage(unpooling.unpool(x, indices.pop()))
        return self.head(x)
