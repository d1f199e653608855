"""Sliding windows, padding and reshaping, in forms that XLA vectorises on a CPU.

Gathers, concatenations and anything fused with a reshape become scalar loops there, several times
slower. Strided slices and broadcasts, with a barrier before each reshape, do not.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

VECTOR_WIDTH = 16  # float32 values in one SIMD register.

barrier = lax.optimization_barrier  # Materialises an array, so XLA cannot fuse it into its users.


def taps(x: jax.Array, axis: int, size: int, stride: int) -> list[jax.Array]:
    """Returns `size` strided slices. Slice i holds element i of every window along `axis`."""
    last = x.shape[axis] - size
    return [lax.slice_in_dim(x, i, i + last + 1, stride, axis) for i in range(size)]


def interleave(x: jax.Array, axis: int) -> jax.Array:
    """Merges `axis`, which indexes windows, with the next axis, which indexes their elements."""
    return barrier(lax.collapse(barrier(x), axis, axis + 2))


def shift(x: jax.Array, axis: int, by: int, length: int) -> jax.Array:
    """Shifts `x` along `axis`, and crops or zero-pads it to `length`."""
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = (by, length - by - x.shape[axis], 0)
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def pad_to(x: jax.Array, by: int, size: Sequence[int], fill: float = 0) -> jax.Array:
    """Shifts images [B, H, W, C] down and right by `by`, and crops or pads them to `size`."""
    widths = [(by, new - by - old, 0) for new, old in zip(size, x.shape[1:3], strict=True)]
    return lax.pad(x, jnp.array(fill, x.dtype), [(0, 0, 0), *widths, (0, 0, 0)])


def space_to_depth(x: jax.Array, stride: int) -> jax.Array:
    """Moves each s x s block into the channels: [B, H, W, C] -> [B, H/s, W/s, s*s*C]."""
    batch, height, width, _ = x.shape
    blocks = barrier(barrier(x).reshape(batch, height // stride, stride, width // stride, -1))
    return barrier(blocks.swapaxes(2, 3)).reshape(batch, height // stride, width // stride, -1)


def depth_to_space(x: jax.Array, stride: int) -> jax.Array:
    """Pixel shuffle, the inverse of `space_to_depth`: [B, H, W, s*s*C] -> [B, s*H, s*W, C]."""
    batch, height, width, _ = x.shape
    blocks = barrier(barrier(x).reshape(batch, height, width, stride, -1))
    blocks = barrier(blocks.swapaxes(2, 3))
    return barrier(blocks.reshape(batch, height * stride, width * stride, -1))
