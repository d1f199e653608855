"""ResNet (He et al. 2016), with a bottleneck's stride on its 3x3 convolution."""

import math
from collections.abc import Callable, Sequence

import jax
from flax import nnx
from jax.typing import DTypeLike

from plantjax.errors import UserError
from plantjax.models import layers
from plantjax.models.staged import LINEAR, Grid, Head, HeadDesign, Staged

# A block's convolutions as (filters, kernel, stride), from its stage's width and its stride.
Design = Callable[[int, int], list[tuple[int, int, int]]]


def basic(width: int, stride: int) -> list[tuple[int, int, int]]:
    return [(width, 3, stride), (width, 3, 1)]


def bottleneck(width: int, stride: int) -> list[tuple[int, int, int]]:
    return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]


class Block(nnx.Module):
    def __init__(
        self, inputs: int, design: Design, width: int, stride: int, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.branch = nnx.List[layers.ConvNorm]()
        self.channels = inputs
        for filters, kernel, step in design(width, stride):
            self.branch.append(layers.ConvNorm(self.channels, filters, kernel, step, dtype, rngs))
            self.channels = filters
        reshapes = stride > 1 or inputs != self.channels
        self.shortcut = (
            layers.ConvNorm(inputs, self.channels, 1, stride, dtype, rngs) if reshapes else None
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        shortcut = x if self.shortcut is None else self.shortcut(x)
        *inner, last = self.branch
        for layer in inner:
            x = nnx.relu(layer(x))
        return nnx.relu(last(x) + shortcut)


class Stem(layers.ConvNorm):
    unpooled = layers.ConvNorm.__call__

    def pool(self, x: jax.Array) -> jax.Array:
        return layers.max_pool(x, 3, stride=2, pad=1)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.pool(self.unpooled(x))


def cut(depths: Sequence[int], halvings: int) -> Sequence[int]:
    """The stages that halve the image no more than that often."""
    if not 2 <= halvings <= 5:
        raise UserError(f"A ResNet halves the image 2 to 5 times, not model.depth={halvings}.")
    return depths[: halvings - 1]


def encoder(
    design: Design, depths: Sequence[int], channels: int, dtype: DTypeLike, rngs: nnx.Rngs
) -> tuple[Stem, nnx.List[nnx.Sequential], list[int]]:
    """The stem, the stages, and the channels after each of them."""
    stem, stages, widths = (
        Stem(channels, 64, 7, 2, dtype, rngs, relu=True),
        nnx.List[nnx.Sequential](),
        [64],
    )
    for stage, depth in enumerate(depths):
        blocks = [Block(widths[-1], design, 64 * 2**stage, 2 if stage else 1, dtype, rngs)]
        widths.append(blocks[0].channels)
        blocks += (
            Block(widths[-1], design, 64 * 2**stage, 1, dtype, rngs) for _ in range(depth - 1)
        )
        stages.append(nnx.Sequential(*blocks))
    return stem, stages, widths


class ResNet(Staged):
    def __init__(
        self,
        design: Design,
        depths: Sequence[int],
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        head: HeadDesign = LINEAR,
        channels: int = 3,
        depth: int = 5,
    ) -> None:
        # Its padding centres cell 0 on the corner, but trained weights look a quarter cell further.
        self.grid = Grid(first=2**depth / 4, spacing=2**depth)
        self.stem, self.stages, widths = encoder(design, cut(depths, depth), channels, dtype, rngs)
        side = math.ceil(image_size / 2**depth)
        self.head = Head(head, side, widths, outputs, dtype=dtype, rngs=rngs)

    def backbone(self) -> list[nnx.Module]:
        return [self.stem, *self.stages]
