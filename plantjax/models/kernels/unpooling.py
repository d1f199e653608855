"""2x2 max-pooling that hands out its winners, and unpooling that puts values back in their places.

Each operation's gradient is the other, which is far faster than differentiating the slices.
"""

import functools

import jax
import jax.numpy as jnp

from plantjax.models.kernels.pooling import contest
from plantjax.models.kernels.windows import stored


def pool(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[B, 2H, 2W, C] -> [B, H, W, C], and the winners as uint8, counted row by row."""
    _, winners = contest(_corners(jax.lax.stop_gradient(x)))
    return _picked(x, winners), winners


@jax.custom_vjp
def unpool(x: jax.Array, winners: jax.Array) -> jax.Array:
    """[B, H, W, C] -> [B, 2H, 2W, C], with zeros but in the winners' places."""
    batch, height, width, channels = x.shape
    places = jnp.arange(4, dtype=jnp.uint8).reshape(1, 1, 2, 1, 2, 1)
    x, winners = (jnp.expand_dims(stored(part), (2, 4)) for part in (x, winners))
    spread = stored(jnp.where(winners == places, x, 0))
    return stored(spread.reshape(batch, 2 * height, 2 * width, channels))


@jax.custom_vjp
def _picked(x: jax.Array, winners: jax.Array) -> jax.Array:
    shares = (jnp.where(winners == i, corner, 0) for i, corner in enumerate(_corners(x)))
    return stored(functools.reduce(jnp.add, shares))


def _corners(x: jax.Array) -> list[jax.Array]:
    x = stored(x)
    return [jax.lax.slice(x, (0, i, j, 0), x.shape, (1, 2, 2, 1)) for i in (0, 1) for j in (0, 1)]


unpool.defvjp(lambda x, won: (unpool(x, won), won), lambda won, g: (_picked(g, won), None))
_picked.defvjp(lambda x, won: (_picked(x, won), won), lambda won, g: (unpool(g, won), None))
