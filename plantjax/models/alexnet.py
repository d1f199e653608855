"""AlexNet with BatchNorm, as in Sasank Chilamkurthy's PlantVillage tutorial."""

from typing import NamedTuple

import jax
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import layers
from plantjax.models.staged import Grid, Staged, require_minimum


class StageSpec(NamedTuple):
    filters: int
    kernel: int
    stride: int
    pad: int
    pool: bool

    def output_side(self, side: int) -> int:
        side = (side + 2 * self.pad - self.kernel) // self.stride + 1
        return (side - 3) // 2 + 1 if self.pool else side


STAGES = (
    StageSpec(64, kernel=11, stride=4, pad=2, pool=True),
    StageSpec(192, kernel=5, stride=1, pad=2, pool=True),
    StageSpec(384, kernel=3, stride=1, pad=1, pool=False),
    StageSpec(256, kernel=3, stride=1, pad=1, pool=False),
    StageSpec(256, kernel=3, stride=1, pad=1, pool=True),
)


class Stage(nnx.Module):
    def __init__(self, inputs: int, spec: StageSpec, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.pool = spec.pool
        self.conv = layers.Conv(
            inputs,
            spec.filters,
            spec.kernel,
            stride=spec.stride,
            pad=spec.pad,
            bias=True,
            init=layers.TORCH_DEFAULT,
            dtype=dtype,
            rngs=rngs,
        )
        self.norm = layers.BatchNorm(spec.filters, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.conv(x)
        if self.pool:
            x = layers.max_pool(x, 3, stride=2)
        return self.norm(nnx.relu(x))


class AlexNet(Staged):
    grid = Grid(first=31.5, spacing=32)

    def __init__(
        self, *, outputs: int, image_size: int, dtype: DTypeLike, rngs: nnx.Rngs, channels: int = 3
    ) -> None:
        require_minimum(image_size, 63, "alexnet")
        self.stages = nnx.List[Stage]()
        side = image_size
        for spec in STAGES:
            self.stages.append(Stage(channels, spec, dtype, rngs))
            channels, side = spec.filters, spec.output_side(side)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.dense1 = layers.dense(side * side * channels, 4096, dtype=dtype, rngs=rngs)
        self.dense2 = layers.dense(4096, 4096, dtype=dtype, rngs=rngs)
        self.head = layers.head(4096, outputs, rngs=rngs)

    def top(self, features: jax.Array) -> jax.Array:
        x = features.reshape(features.shape[0], -1)
        x = nnx.relu(self.dense1(self.dropout(x)))
        x = nnx.relu(self.dense2(self.dropout(x)))
        return self.head(x)
