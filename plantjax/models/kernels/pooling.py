"""Max-pooling that remembers its winners. XLA's own gradient searches for them again, slowly."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from plantjax.models.kernels.windows import framed, interleaved, shifted, stored, taps


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def max_pool(x: jax.Array, window: int, stride: int, pad: int) -> jax.Array:
    """[B, H, W, C] -> [B, H', W', C]. Across, then down, so that the first of a tie wins."""
    x = stored(framed(x, pad, [side + 2 * pad for side in x.shape[1:3]], -jnp.inf))
    for axis in (2, 1):
        x = _pool(x, axis, x.shape[axis], window, stride)
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _pool(x: jax.Array, axis: int, length: int, window: int, stride: int) -> jax.Array:
    return stored(functools.reduce(jnp.maximum, taps(x, axis, window, stride)))


def _forward(
    x: jax.Array, axis: int, length: int, window: int, stride: int
) -> tuple[jax.Array, jax.Array]:
    return contest(taps(x, axis, window, stride))


def contest(candidates: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Element by element, the largest, and as uint8 the position of the first that has it."""
    best, *others = candidates
    winner = jnp.zeros(best.shape, jnp.uint8)
    for offset, other in enumerate(others, 1):
        winner, best = jnp.where(other > best, offset, winner), jnp.maximum(best, other)
    return stored((best, winner))


def _backward(
    axis: int, length: int, window: int, stride: int, winner: jax.Array, gradient: jax.Array
) -> tuple[jax.Array]:
    # Input i * stride + phase is at offset phase + lag * stride in window i - lag.
    windows, gradient = math.ceil(length / stride), stored(gradient)
    phase = jnp.arange(stride, dtype=jnp.uint8).reshape(*(1,) * (axis + 1), -1, *(1,) * (3 - axis))
    total = jnp.zeros((), gradient.dtype)
    for lag in range(math.ceil(window / stride)):
        won, share = (
            jnp.expand_dims(stored(shifted(part, axis, lag, windows)), axis + 1)
            for part in (winner, gradient)
        )
        total += jnp.where(won == phase + lag * stride, share, 0)
    return (shifted(interleaved(total, axis), axis, 0, length),)


_pool.defvjp(_forward, _backward)
