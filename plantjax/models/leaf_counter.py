"""The leaf counter of Aich and Stavness (2017), with padding so that any image size works."""

import jax
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import layers
from plantjax.models.staged import LINEAR, Grid, Head, HeadDesign, Staged, require_minimum

# (convolutions, kernel size, width multiplier). All but the last stage end in a max-pool.
STAGES = ((2, 9, 1), (2, 9, 2), (2, 5, 4), (3, 5, 8), (4, 5, 16))


class Stage(nnx.Module):
    def __init__(self, convs: nnx.Sequential, *, pool: bool) -> None:
        self.convs, self.pool = convs, pool

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.convs(x)
        return layers.max_pool(x, 2, stride=2) if self.pool else x


class LeafCounter(Staged):
    grid = Grid(first=8, spacing=16)

    def __init__(
        self,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        head: HeadDesign = LINEAR,
        channels: int = 3,
        width: int = 32,
    ) -> None:
        require_minimum(image_size, 16, "leaf_counter")
        self.stages = nnx.List[Stage]()
        for number, (count, kernel, factor) in enumerate(STAGES, 1):
            convs = layers.conv_stack([channels, *[factor * width] * count], kernel, dtype, rngs)
            self.stages.append(Stage(convs, pool=number < len(STAGES)))
            channels = factor * width
        self.head = Head(head, image_size // 16, channels, outputs, dtype=dtype, rngs=rngs)
