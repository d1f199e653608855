"""ResNet (He et al. 2016), v1.5: a bottleneck's stride is on its 3x3 convolution."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
from flax import nnx
from jax.typing import DTypeLike

from plantjax.core.errors import UserError
from plantjax.models import layers
from plantjax.models.staged import LINEAR, Grid, Head, HeadDesign, Staged
from plantjax.models.timm_conversion import Arrays, TimmWeights, from_torch

# Maps a block's width and stride to its convolutions, each as (filters, kernel, stride).
BlockSpec = Callable[[int, int], list[tuple[int, int, int]]]


def basic(width: int, stride: int) -> list[tuple[int, int, int]]:
    return [(width, 3, stride), (width, 3, 1)]


def bottleneck(width: int, stride: int) -> list[tuple[int, int, int]]:
    return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]


class Block(nnx.Module):
    def __init__(
        self,
        inputs: int,
        block_spec: BlockSpec,
        width: int,
        stride: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.branch = nnx.List[layers.ConvNorm]()
        self.channels = inputs
        for filters, kernel, step in block_spec(width, stride):
            self.branch.append(layers.ConvNorm(self.channels, filters, kernel, step, dtype, rngs))
            self.channels = filters
        projects = stride > 1 or inputs != self.channels
        self.shortcut = (
            layers.ConvNorm(inputs, self.channels, 1, stride, dtype, rngs) if projects else None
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


class ResNet(Staged):
    block_spec: ClassVar[BlockSpec]
    blocks: ClassVar[Sequence[int]]  # The number of blocks in each stage.

    def __init__(
        self,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        head: HeadDesign = LINEAR,
        channels: int = 3,
        depth: int = 5,
    ) -> None:
        # Padding centres cell 0 on the corner, but trained weights respond a quarter cell inwards.
        self.grid = Grid(first=2**depth / 4, spacing=2**depth)
        self.stem, self.stages, widths = self.encoder(depth, channels, dtype, rngs)
        side = math.ceil(image_size / 2**depth)
        self.head = Head(head, side, widths, outputs, dtype=dtype, rngs=rngs)

    @classmethod
    def encoder(
        cls, depth: int, channels: int, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> tuple[Stem, nnx.List[nnx.Sequential], list[int]]:
        """Returns the stem, the stages up to a stride of 2**depth, and each one's channel count."""
        if not 2 <= depth <= 5:
            raise UserError(f"model.depth={depth} is out of range for a ResNet; use 2 to 5.")
        stem = Stem(channels, 64, 7, 2, dtype, rngs, relu=True)
        stages, widths = nnx.List[nnx.Sequential](), [64]
        for stage, count in enumerate(cls.blocks[: depth - 1]):
            width = 64 * 2**stage
            first = Block(widths[-1], cls.block_spec, width, 2 if stage else 1, dtype, rngs)
            rest = (
                Block(first.channels, cls.block_spec, width, 1, dtype, rngs)
                for _ in range(1, count)
            )
            stages.append(nnx.Sequential(first, *rest))
            widths.append(first.channels)
        return stem, stages, widths

    def backbone(self) -> list[nnx.Module]:
        return [self.stem, *self.stages]


def from_timm(tensors: Arrays) -> Arrays:
    modules = {"conv1": "stem.conv", "bn1": "stem.norm", "fc": "head"}
    for stage in range(4):
        for block in range(6):
            source, target = f"layer{stage + 1}.{block}", f"stages.{stage}.layers.{block}"
            modules[f"{source}.downsample.0"] = f"{target}.shortcut.conv"
            modules[f"{source}.downsample.1"] = f"{target}.shortcut.norm"
            for i in range(3):
                modules[f"{source}.conv{i + 1}"] = f"{target}.branch.{i}.conv"
                modules[f"{source}.bn{i + 1}"] = f"{target}.branch.{i}.norm"
    return from_torch(tensors, modules)


class ResNet18(ResNet):
    block_spec, blocks = basic, (2, 2, 2, 2)
    timm_weights = TimmWeights("resnet18", "a1_in1k", from_timm)


class ResNet34(ResNet):
    block_spec, blocks = basic, (3, 4, 6, 3)
    timm_weights = TimmWeights("resnet34", "tv_in1k", from_timm)


class ResNet50(ResNet):
    block_spec, blocks = bottleneck, (3, 4, 6, 3)
    timm_weights = TimmWeights("resnet50", "a1_in1k", from_timm)
