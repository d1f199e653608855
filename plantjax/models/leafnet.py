"""A small CNN for training from scratch: a patchify stem and a few residual stages."""

import math

import jax
from flax import nnx
from jax.typing import DTypeLike

from plantjax.core.errors import UserError
from plantjax.models import layers
from plantjax.models.staged import LINEAR, Grid, Head, HeadDesign, Staged

_PATCH = 4


class Stage(nnx.Module):
    """Pools before it widens the channels, so that the convolution costs a quarter as much."""

    def __init__(self, inputs: int, filters: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.widen = layers.ConvNorm(inputs, filters, 3, 1, dtype, rngs, relu=True)
        self.refine = layers.ConvNorm(filters, filters, 3, 1, dtype, rngs, relu=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.widen(layers.max_pool(x, 2, stride=2))
        return x + self.refine(x)


class LeafNet(Staged):
    def __init__(
        self,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        head: HeadDesign = LINEAR,
        channels: int = 3,
        width: int = 48,
        depth: int = 4,
    ) -> None:
        if not 2 <= depth <= math.log2(image_size):
            raise UserError(
                "leafnet needs a model.depth of 2 or more, and a data.image_size of at least "
                f"2**depth. They are {depth} and {image_size}."
            )
        self.grid = Grid(first=2**depth / 2, spacing=2**depth)
        widths = [width * 2**stage for stage in range(depth - 1)]
        stem = nnx.Sequential(
            layers.ConvNorm(channels, width, _PATCH, _PATCH, dtype, rngs, pad=0, relu=True),
            layers.ConvNorm(width, width, 3, 1, dtype, rngs, relu=True),
        )
        later = (Stage(inputs, 2 * inputs, dtype, rngs) for inputs in widths[:-1])
        self.stages = nnx.List([stem, *later])
        self.head = Head(head, image_size // 2**depth, widths, outputs, dtype=dtype, rngs=rngs)
