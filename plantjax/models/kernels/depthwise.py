"""Depthwise convolution as sums of shifted images. XLA's own goes channel by channel."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from plantjax.models.kernels.windows import framed, stored, taps


@jax.custom_vjp
@jax.jit  # Traced once for all layers of one shape.
def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, C], [R, R, 1, C] -> [B, H, W, C]."""
    return _filtered(_padded(x, len(kernel)), kernel)


@jax.jit
def _forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    padded = _padded(x, len(kernel))
    return _filtered(padded, kernel), (padded, kernel)


@jax.jit
def _backward(
    saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    (padded, kernel), gradient = saved, stored(gradient)
    by_x = _filtered(_padded(gradient, len(kernel)), kernel[::-1, ::-1])
    return by_x, _by_kernel(padded, gradient, len(kernel)).reshape(kernel.shape)


convolve.defvjp(_forward, _backward)


def _by_kernel(padded: jax.Array, gradient: jax.Array, side: int) -> jax.Array:
    """[R, R, C]. The sum over images is written out, so that no product is ever stored."""
    (batch, height, width, _), across = gradient.shape, np.arange(side).reshape(1, -1, 1, 1)

    def product(i: int, y: int) -> jax.Array:
        # A row's shifts along an axis of their own, so that one pass over memory serves them all.
        shifts = [padded[i, y : y + height, None, x : x + width] for x in range(side)]
        return gradient[i, :, None] * _chosen(across, shifts)

    rows = (functools.reduce(jnp.add, (product(i, y) for i in range(batch))) for y in range(side))
    return jnp.stack([stored(row).sum(axis=(0, 2)) for row in rows])


def _chosen(position: np.ndarray, options: list[jax.Array]) -> jax.Array:
    chosen, *others = options
    for i, other in enumerate(others, 1):
        chosen = jnp.where(position == i, other, chosen)
    return chosen


def _padded(x: jax.Array, side: int) -> jax.Array:
    return stored(framed(x, side // 2, [length + side - 1 for length in x.shape[1:3]]))


def _filtered(padded: jax.Array, kernel: jax.Array) -> jax.Array:
    weights = stored(kernel.reshape(-1, 1, 1, 1, kernel.shape[-1]))
    side = len(kernel)
    shifts = (tap for row in taps(padded, 1, side, 1) for tap in taps(row, 2, side, 1))
    terms = map(jnp.multiply, shifts, weights)
    return stored(functools.reduce(jnp.add, terms))
