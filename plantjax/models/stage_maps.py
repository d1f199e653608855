"""Sums the activation maps of several backbone stages on one common grid."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from plantjax.models.staged import Grid

_SPACING = 8  # Pixels. The last stage's grid would blur the early stages' finer localisation.
_MIN_RADIUS = 16  # Pixels. With less, one early cell holding a channel's maximum would dominate.


def sum_on_grid(maps: Sequence[jax.Array], image_size: int, last: Grid | None) -> jax.Array:
    """Resamples each stage's map [B, h, h] to an even grid over the input, and sums: [B, n, n]."""
    count = math.ceil(image_size / _SPACING)
    centres = (np.arange(count) + 0.5) * image_size / count
    total = jnp.zeros((len(maps[0]), count, count))
    for stage_map in maps:
        side = stage_map.shape[1]
        first, spacing = _grid(side, image_size, last)
        distances = np.abs(first + spacing * np.arange(side)[None] - centres[:, None])
        weights = np.maximum(1 - distances / max(spacing, _MIN_RADIUS), 0)
        # An inner cell keeps its total, since cells are additive contributions.
        # Past the last cell the map fades: a plateau there would draw peaks towards the edge.
        weights *= side / count / weights.sum(axis=1, keepdims=True).clip(1)
        total += jnp.einsum("iy,byx,jx->bij", weights, stage_map, weights)
    return total


def _grid(side: int, image_size: int, last: Grid | None) -> Grid:
    """Returns the grid of the stage with `side` cells per row. Each stage doubles the spacing."""
    if last is None:
        return Grid(image_size / side / 2, image_size / side)
    spacing = last.spacing / 2 ** round(math.log2(last.spacing * side / image_size))
    # The first cell's offset from the first pixel's centre grows linearly with the stride.
    return Grid(0.5 + (last.first - 0.5) * (spacing - 1) / max(last.spacing - 1, 1), spacing)
