"""A model as a backbone in stages and a head: what freezing and activation maps need to know."""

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

Features = Any  # The last stage's map [B, h, w, C], or for "moments" a list of every stage's.


class Grid(NamedTuple):
    """Where the backbone's last cells are centred, in pixels from the input's edge."""

    first: float
    spacing: float


class Staged(nnx.Module):
    """A model that needs more than the last features, such as a U-Net, overrides `__call__`."""

    grid: Grid | None = None  # None spreads the cells evenly.
    stages: nnx.List[Any]
    head: Any

    def backbone(self) -> list[Any]:
        """Modules that lead, one after another, from [B, S, S, 3] to features [B, h, w, C]."""
        return list(self.stages)

    def features(self, x: jax.Array) -> Features:
        """What the head takes, from images [B, S, S, 3]."""
        maps = list(itertools.accumulate(self.backbone(), lambda x, stage: stage(x), initial=x))
        return maps[1:] if self.pools_every_stage else maps[-1]

    def pooled_features(self, features: Features) -> jax.Array:
        """As little of the features as gives the same outputs."""
        return self.head.pooled(features) if self._own_head else features

    def top(self, features: Features) -> jax.Array:
        """float32 [B, outputs]."""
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
class HeadConfig:
    pooling: str = "mean"
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0


LINEAR = HeadConfig()


class Head(nnx.Linear):
    """The output layer, in float32, with the pooling, hidden layers and dropout before it."""

    def __init__(
        self,
        design: HeadConfig,
        side: int,
        channels: int | Sequence[int],  # After the last stage, or after each.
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
                raise UserError("model.pooling=moments is for ResNets, leafnet and small_cnn.")
            width = layers.MOMENTS * sum(channels)
            self.norm = layers.BatchNorm(width, rngs=rngs)  # The stages differ widely in scale.
        elif self.pooling == "flatten":
            width *= side * side
        for units in design.hidden:
            self.hidden.append(nnx.Linear(width, units, kernel_init=init, dtype=dtype, rngs=rngs))
            width = units
        self.dropout = nnx.Dropout(design.dropout, rngs=rngs)
        super().__init__(width, outputs, kernel_init=init, dtype=jnp.float32, rngs=rngs)

    def pooled(self, x: Features) -> jax.Array:
        """[B, D]. What is pooled already stays as it is."""
        if self.pooling == "moments" and isinstance(x, list):
            return jnp.concatenate(list(map(layers.moments, x)), axis=1)
        if self.pooling == "mean" and x.ndim > 2:
            return layers.global_mean(x)
        return x.reshape(x.shape[0], -1)

    def __call__(self, x: Features) -> jax.Array:  # type: ignore[override]
        """float32 [B, outputs]."""
        x = self.norm(self.pooled(x)) if self.pooling == "moments" else self.pooled(x)
        for layer in self.hidden:
            x = nnx.relu(layer(x))
        return super().__call__(self.dropout(x))


def require_multiple(image_size: int, factor: int) -> None:
    """For a model that halves the image and must double it back to the same side."""
    if rest := image_size % factor:
        nearest = (size for size in (image_size - rest, image_size - rest + factor) if size)
        raise UserError(
            f"This model needs data.image_size to be a multiple of {factor}; "
            f"use {' or '.join(map(str, nearest))}."
        )
