"""Sliding windows along one axis, in forms that XLA vectorises on a CPU.

Gathers, concatenations and anything fused with a reshape become scalar loops there, several times
slower. Strided slices and broadcasts, with a barrier before each reshape, do not.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

VECTOR_WIDTH = 16  # Floats.

stored = lax.optimization_barrier  # Has the array computed once and whole, not fused onwards.


def taps(x: jax.Array, axis: int, size: int, stride: int) -> list[jax.Array]:
    """For each of a window's `size` offsets, that element of every window along `axis`."""
    last = x.shape[axis] - size
    return [lax.slice_in_dim(x, i, i + last + 1, stride, axis) for i in range(size)]


def interleaved(x: jax.Array, axis: int) -> jax.Array:
    """Merges the windows along `axis` with the offsets along the next axis."""
    return stored(lax.collapse(stored(x), axis, axis + 2))


def shifted(x: jax.Array, axis: int, by: int, length: int) -> jax.Array:
    """Moved along `axis`, and cut or filled with zeros to `length`."""
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = (by, length - by - x.shape[axis], 0)
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def framed(x: jax.Array, by: int, size: Sequence[int], fill: float = 0) -> jax.Array:
    """Images [B, H, W, C] moved down and right, and cut or filled to `size`."""
    widths = [(by, new - by - old, 0) for new, old in zip(size, x.shape[1:3], strict=True)]
    return lax.pad(x, jnp.array(fill, x.dtype), [(0, 0, 0), *widths, (0, 0, 0)])


def folded(x: jax.Array, stride: int) -> jax.Array:
    """Space to depth, which turns a stride into channels: [B, H, W, C] -> [B, H/s, W/s, s*s*C]."""
    batch, height, width, _ = x.shape
    blocks = stored(stored(x).reshape(batch, height // stride, stride, width // stride, -1))
    return stored(blocks.swapaxes(2, 3)).reshape(batch, height // stride, width // stride, -1)


def unfolded(x: jax.Array, stride: int) -> jax.Array:
    """Depth to space, the inverse of `folded`."""
    batch, height, width, _ = x.shape
    blocks = stored(stored(x).reshape(batch, height, width, stride, -1))
    return stored(stored(blocks.swapaxes(2, 3)).reshape(batch, height * stride, width * stride, -1))
