"""Models made of backbone stages and a head. Freezing and Grad-CAM rely on this structure."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.core.errors import UserError
from plantjax.models import layers

POOLINGS = ("mean", "flatten", "moments")

Features = Any  # The last feature map [B, h, w, C], or with "moments" a list of one per stage.


class Grid(NamedTuple):
    """Where a feature map's cells are centred in the input: offset and stride, in pixels."""

    first: float
    spacing: float


class Staged(nnx.Module):
    """A backbone and a head. A model with skip connections, like U-Net, overrides `__call__`.

    Loading pretrained weights relies on the attribute names `stages` and `head`.
    """

    grid: Grid | None = None  # None spreads the cells evenly.
    stages: nnx.List[Any]
    head: Any

    def backbone(self) -> list[Any]:
        """Returns the stages in order. Together they map [B, S, S, 3] to [B, h, w, C]."""
        return list(self.stages)

    def features(self, x: jax.Array) -> Features:
        """Runs the backbone on images [B, S, S, 3], and returns the head's input."""
        maps = list(itertools.accumulate(self.backbone(), lambda x, stage: stage(x), initial=x))
        return maps[1:] if self.pools_every_stage else maps[-1]

    def pooled_features(self, features: Features) -> jax.Array:
        """Applies a standard head's pooling. `top` gives the same outputs for the result."""
        return self.head.pooled(features) if self._own_head else features

    def top(self, features: Features) -> jax.Array:
        """Runs everything after the backbone, and returns float32 [B, outputs]."""
        return self.head(features)

    @property
    def pools_every_stage(self) -> bool:
        return self._own_head and self.head.pooling == "moments"

    @property
    def _own_head(self) -> bool:
        return type(self).top is Staged.top and isinstance(self.head, Head)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.top(self.features(x))


@dataclasses.dataclass(frozen=True)
class HeadDesign:
    pooling: str = "mean"
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0


LINEAR = HeadDesign()


class Head(nnx.Linear):
    """Pooling, optional hidden layers, dropout and a float32 output layer."""

    def __init__(
        self,
        design: HeadDesign,
        side: int,
        channels: int | Sequence[int],  # Of the last stage, or of every stage.
        outputs: int,
        *,
        init: nnx.Initializer = layers.TORCH_DEFAULT,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.pooling, self.hidden = design.pooling, nnx.List[nnx.Linear]()
        width = channels if isinstance(channels, int) else channels[-1]
        if self.pooling == "moments":
            if isinstance(channels, int):
                raise UserError(
                    "model.pooling=moments needs a model that gives its head every stage, such as "
                    "a ResNet."
                )
            width = layers.MOMENTS * sum(channels)
            self.norm = layers.BatchNorm(width, rngs=rngs)  # The stages differ widely in scale.
        elif self.pooling == "flatten":
            width *= side * side
        for units in design.hidden:
            self.hidden.append(layers.dense(width, units, init=init, dtype=dtype, rngs=rngs))
            width = units
        self.dropout = nnx.Dropout(design.dropout, rngs=rngs)
        super().__init__(width, outputs, kernel_init=init, dtype=jnp.float32, rngs=rngs)

    def pooled(self, x: Features) -> jax.Array:
        """Pools features to [B, D]. Features that are already pooled pass through unchanged."""
        if self.pooling == "moments" and isinstance(x, list):
            return jnp.concatenate(list(map(layers.moments, x)), axis=1)
        if self.pooling == "mean" and x.ndim > 2:
            return layers.global_mean(x)
        return x.reshape(x.shape[0], -1)

    def __call__(self, x: Features) -> jax.Array:  # type: ignore[override]
        """Maps features, pooled or not, to float32 [B, outputs]."""
        x = self.norm(self.pooled(x)) if self.pooling == "moments" else self.pooled(x)
        for layer in self.hidden:
            x = nnx.relu(layer(x))
        return super().__call__(self.dropout(x))


def require_minimum(image_size: int, minimum: int, model: str) -> None:
    if image_size < minimum:
        raise UserError(
            f"data.image_size={image_size} is too small for {model}; use {minimum} or more."
        )


def require_multiple(image_size: int, factor: int) -> None:
    """Checks that an encoder-decoder can downsample by `factor` and restore the same size."""
    if remainder := image_size % factor:
        lower = image_size - remainder
        nearest = (size for size in (lower, lower + factor) if size)
        raise UserError(
            f"This model needs data.image_size to be a multiple of {factor}; "
            f"use {' or '.join(map(str, nearest))}."
        )
