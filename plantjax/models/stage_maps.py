"""Adds maps of a backbone's stages, whose cells differ in size and place, on one fine grid."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from plantjax.models.staged import Grid

_SPACING = 8  # Pixels. The last stage's grid would lose what early stages know of a mark's place.
_LEAST_RADIUS = 16  # Pixels, or a lone early cell with a channel's maximum would take the peak.


def summed(maps: Sequence[jax.Array], image_size: int, last: Grid | None) -> jax.Array:
    """Each stage's [B, h, h] -> [B, n, n], with the cells spread evenly over the input."""
    count = math.ceil(image_size / _SPACING)
    centres = (np.arange(count) + 0.5) * image_size / count
    total = jnp.zeros((len(maps[0]), count, count))
    for own in maps:
        side = own.shape[1]
        first, spacing = _grid(side, image_size, last)
        distances = np.abs(first + spacing * np.arange(side)[None] - centres[:, None])
        weights = np.maximum(1 - distances / max(spacing, _LEAST_RADIUS), 0)
        # A cell's value is its share of a sum, so it is divided among the cells that it covers.
        weights *= side / count / weights.sum(axis=1, keepdims=True).clip(1e-6)
        total += jnp.einsum("iy,byx,jx->bij", weights, own, weights)
    return total


def _grid(side: int, image_size: int, last: Grid | None) -> Grid:
    """Of the stage with `side` cells across. From one stage to the next, the spacing doubles."""
    if last is None:
        return Grid(image_size / side / 2, image_size / side)
    spacing = last.spacing / 2 ** round(math.log2(last.spacing * side / image_size))
    # Each stride moves the first cell in proportion, starting from the first pixel's centre.
    return Grid(0.5 + (last.first - 0.5) * (spacing - 1) / max(last.spacing - 1, 1), spacing)
