"""2x2 max-pooling that returns its indices, and max-unpooling, as in PyTorch's MaxUnpool2d.

Each operation's gradient is the other, which is far faster than differentiating the slices.
"""

import functools

import jax
import jax.numpy as jnp

from plantjax.models.kernels.pooling import max_and_argmax
from plantjax.models.kernels.windows import barrier


def pool(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[B, 2H, 2W, C] -> [B, H, W, C], and each maximum's row-major uint8 index in its window."""
    _, indices = max_and_argmax(_corners(jax.lax.stop_gradient(x)))
    return _gather(x, indices), indices


@jax.custom_vjp
def unpool(x: jax.Array, indices: jax.Array) -> jax.Array:
    """[B, H, W, C] -> [B, 2H, 2W, C], with each value at its index and zeros elsewhere."""
    batch, height, width, channels = x.shape
    positions = jnp.arange(4, dtype=jnp.uint8).reshape(1, 1, 2, 1, 2, 1)
    x, indices = (jnp.expand_dims(barrier(part), (2, 4)) for part in (x, indices))
    spread = barrier(jnp.where(indices == positions, x, 0))
    return barrier(spread.reshape(batch, 2 * height, 2 * width, channels))


@jax.custom_vjp
def _gather(x: jax.Array, indices: jax.Array) -> jax.Array:
    terms = (jnp.where(indices == i, corner, 0) for i, corner in enumerate(_corners(x)))
    return barrier(functools.reduce(jnp.add, terms))


def _corners(x: jax.Array) -> list[jax.Array]:
    x = barrier(x)
    return [jax.lax.slice(x, (0, i, j, 0), x.shape, (1, 2, 2, 1)) for i in (0, 1) for j in (0, 1)]


unpool.defvjp(lambda x, i: (unpool(x, i), i), lambda i, g: (_gather(g, i), None))
_gather.defvjp(lambda x, i: (_gather(x, i), i), lambda i, g: (unpool(g, i), None))
