"""Xception (Chollet 2017), padded as timm's `legacy_xception` is."""

import itertools
import math
from collections.abc import Sequence

import jax
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import layers
from plantjax.models.staged import LINEAR, Grid, Head, HeadDesign, Staged
from plantjax.models.timm_conversion import Arrays, TimmWeights, from_torch


class Separable(nnx.Module):
    """A depthwise separable convolution, followed by BatchNorm."""

    def __init__(
        self, inputs: int, filters: int, dtype: DTypeLike, rngs: nnx.Rngs, *, relu: bool = False
    ) -> None:
        self.depthwise = layers.Depthwise(inputs, 3, dtype=dtype, rngs=rngs)
        self.pointwise = layers.ConvNorm(inputs, filters, 1, 1, dtype, rngs, relu=relu)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.pointwise(self.depthwise(x))


class Block(nnx.Module):
    """A residual block. If it changes the channel count, it also downsamples by 2."""

    def __init__(self, widths: Sequence[int], dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.branch = nnx.List(Separable(*pair, dtype, rngs) for pair in itertools.pairwise(widths))
        inputs, *_, filters = widths
        self.shortcut = (
            layers.ConvNorm(inputs, filters, 1, 2, dtype, rngs) if inputs != filters else None
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        y = x
        for layer in self.branch:
            y = layer(nnx.relu(y))
        if self.shortcut is None:
            return y + x
        return layers.max_pool(y, 3, stride=2, pad=1) + self.shortcut(x)


def from_timm(tensors: Arrays) -> Arrays:
    modules = {"fc": "head"}

    def separable(conv: str, norm: str, target: str) -> None:
        modules[f"{conv}.conv1"] = f"{target}.depthwise"
        modules[f"{conv}.pointwise"] = f"{target}.pointwise.conv"
        modules[norm] = f"{target}.pointwise.norm"

    for i in range(2):
        modules[f"conv{i + 1}"] = f"stages.0.layers.{i}.conv"
        modules[f"bn{i + 1}"] = f"stages.0.layers.{i}.norm"
        separable(f"conv{i + 3}", f"bn{i + 3}", f"stages.4.layers.{i + 1}")
    positions = [(1, 0), (2, 0), *((3, i) for i in range(9)), (4, 0)]
    for number, (stage, position) in enumerate(positions, 1):
        source, target = f"block{number}", f"stages.{stage}.layers.{position}"
        modules[f"{source}.skip"] = f"{target}.shortcut.conv"
        modules[f"{source}.skipbn"] = f"{target}.shortcut.norm"
        for i in range(3):
            # timm's indices count the ReLUs too, and only block 1 does not start with one.
            at = 3 * i + (number > 1)
            separable(f"{source}.rep.{at}", f"{source}.rep.{at + 1}", f"{target}.branch.{i}")
    return from_torch(tensors, modules)


class Xception(Staged):
    timm_weights = TimmWeights("legacy_xception", "tf_in1k", from_timm, "symmetric")
    grid = Grid(first=3.5, spacing=32)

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
        def block(*widths: int) -> Block:
            return Block(widths, dtype, rngs)

        stages: list[list[nnx.Module]] = [
            [
                layers.ConvNorm(channels, 32, 3, 2, dtype, rngs, pad=0, relu=True),
                layers.ConvNorm(32, 64, 3, 1, dtype, rngs, pad=0, relu=True),
            ],
            [block(64, 128, 128)],
            [block(128, 256, 256)],
            [block(256, 728, 728), *(block(728, 728, 728, 728) for _ in range(8))],
            [
                block(728, 728, 1024),
                Separable(1024, 1536, dtype, rngs, relu=True),
                Separable(1536, 2048, dtype, rngs, relu=True),
            ],
        ]
        self.stages = nnx.List(nnx.Sequential(*stage) for stage in stages)
        side = math.ceil(((image_size - 1) // 2 - 2) / 16)
        self.head = Head(head, side, 2048, outputs, init=layers.GLOROT, dtype=dtype, rngs=rngs)
