"""A model as a backbone in stages and a head: what freezing and activation maps need to know."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.errors import UserError
from plantjax.models import layers

POOLINGS = ("mean", "flatten")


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

    def top(self, features: jax.Array) -> jax.Array:
        """[B, h, w, C] -> float32 [B, outputs]."""
        return self.head(features)

    @property
    def only_averages(self) -> bool:
        """Whether the outputs depend only on the features' mean over the image."""
        return type(self).top is Staged.top and isinstance(self.head, Head) and self.head.pools

    def __call__(self, x: jax.Array) -> jax.Array:
        for stage in self.backbone():
            x = stage(x)
        return self.top(x)


@dataclasses.dataclass(frozen=True)
class HeadDesign:
    pooling: str = "mean"
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0


LINEAR = HeadDesign()


class Head(nnx.Linear):
    """The output layer, in float32, with the pooling, hidden layers and dropout before it."""

    def __init__(
        self,
        design: HeadDesign,
        side: int,
        channels: int,
        outputs: int,
        *,
        init: nnx.Initializer = layers.TORCH_DEFAULT,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.pools = design.pooling == "mean"
        self.hidden = nnx.List[nnx.Linear]()
        width = channels if self.pools else side * side * channels
        for units in design.hidden:
            self.hidden.append(nnx.Linear(width, units, kernel_init=init, dtype=dtype, rngs=rngs))
            width = units
        self.dropout = nnx.Dropout(design.dropout, rngs=rngs)
        super().__init__(width, outputs, kernel_init=init, dtype=jnp.float32, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:  # type: ignore[override]
        """[B, h, w, C] -> float32 [B, outputs]."""
        x = layers.global_mean(x) if self.pools else x.reshape(len(x), -1)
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
