"""Four strided convolutions: enough for the demo, and quick on any machine."""

import itertools
import math

from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import layers
from plantjax.models.staged import LINEAR, Grid, Head, HeadDesign, Staged

WIDTHS = (16, 32, 64, 64)


class SmallCNN(Staged):
    grid = Grid(first=0.5, spacing=16)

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
        self.stages = nnx.List(
            layers.ConvNorm(inputs, filters, 3, 2, dtype, rngs, relu=True)
            for inputs, filters in itertools.pairwise((channels, *WIDTHS))
        )
        side = math.ceil(image_size / 16)
        self.head = Head(head, side, WIDTHS, outputs, dtype=dtype, rngs=rngs)
