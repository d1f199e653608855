"""Max-pooling that saves the argmax for its gradient. XLA's slowly searches for it again."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from plantjax.models.kernels.windows import barrier, interleave, pad_to, shift, taps


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def max_pool(x: jax.Array, window: int, stride: int, pad: int) -> jax.Array:
    """[B, H, W, C] -> [B, H', W', C]. Pools within rows first, so ties go to the first pixel."""
    x = barrier(pad_to(x, pad, [side + 2 * pad for side in x.shape[1:3]], -jnp.inf))
    for axis in (2, 1):
        x = _pool(x, axis, x.shape[axis], window, stride)
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _pool(x: jax.Array, axis: int, length: int, window: int, stride: int) -> jax.Array:
    return barrier(functools.reduce(jnp.maximum, taps(x, axis, window, stride)))


def _forward(
    x: jax.Array, axis: int, length: int, window: int, stride: int
) -> tuple[jax.Array, jax.Array]:
    return max_and_argmax(taps(x, axis, window, stride))


def max_and_argmax(candidates: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Returns the elementwise maximum, and the uint8 index of the first candidate that has it."""
    best, *others = candidates
    argmax = jnp.zeros(best.shape, jnp.uint8)
    for offset, other in enumerate(others, 1):
        argmax, best = jnp.where(other > best, offset, argmax), jnp.maximum(best, other)
    return barrier((best, argmax))


def _backward(
    axis: int, length: int, window: int, stride: int, argmax: jax.Array, gradient: jax.Array
) -> tuple[jax.Array]:
    # Input i * stride + phase is at offset phase + lag * stride in window i - lag.
    windows, gradient = math.ceil(length / stride), barrier(gradient)
    phase = jnp.arange(stride, dtype=jnp.uint8).reshape(*(1,) * (axis + 1), -1, *(1,) * (3 - axis))
    total = jnp.zeros((), gradient.dtype)
    for lag in range(math.ceil(window / stride)):
        lagged_argmax, lagged_gradient = (
            jnp.expand_dims(barrier(shift(part, axis, lag, windows)), axis + 1)
            for part in (argmax, gradient)
        )
        total += jnp.where(lagged_argmax == phase + lag * stride, lagged_gradient, 0)
    return (shift(interleave(total, axis), axis, 0, length),)


_pool.defvjp(_forward, _backward)
