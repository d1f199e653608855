"""Depthwise convolution as a sum of shifted images. XLA's version loops over the channels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from plantjax.models.kernels.windows import barrier, pad_to, taps


@jax.custom_vjp
@jax.jit  # Traced once for all layers of one shape.
def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, C], [R, R, 1, C] -> [B, H, W, C]."""
    return _correlate(_pad(x, len(kernel)), kernel)


@jax.jit
def _forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    padded = _pad(x, len(kernel))
    return _correlate(padded, kernel), (padded, kernel)


@jax.jit
def _backward(
    saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    (padded, kernel), gradient = saved, barrier(gradient)
    grad_x = _correlate(_pad(gradient, len(kernel)), kernel[::-1, ::-1])
    grad_kernel = _kernel_gradient(padded, gradient.astype(jnp.float32), len(kernel))
    return grad_x, grad_kernel.reshape(kernel.shape).astype(kernel.dtype)


convolve.defvjp(_forward, _backward)


def _kernel_gradient(padded: jax.Array, gradient: jax.Array, side: int) -> jax.Array:
    """Returns [R, R, C]. The sum over the batch is unrolled, so that no product is stored."""
    (batch, height, width, _), offsets = gradient.shape, np.arange(side).reshape(1, -1, 1, 1)

    def product(i: int, y: int) -> jax.Array:
        # Put a row's shifts on a new axis, so that one pass over memory serves them all.
        shifts = [padded[i, y : y + height, None, x : x + width] for x in range(side)]
        return gradient[i, :, None] * _select(offsets, shifts)

    rows = (functools.reduce(jnp.add, (product(i, y) for i in range(batch))) for y in range(side))
    return jnp.stack([barrier(row).sum(axis=(0, 2)) for row in rows])


def _select(position: np.ndarray, options: list[jax.Array]) -> jax.Array:
    """Stacks `options` along the axis of `position` with selects, which XLA can fuse."""
    selected, *others = options
    for i, other in enumerate(others, 1):
        selected = jnp.where(position == i, other, selected)
    return selected


def _pad(x: jax.Array, side: int) -> jax.Array:
    return barrier(pad_to(x, side // 2, [length + side - 1 for length in x.shape[1:3]]))


def _correlate(padded: jax.Array, kernel: jax.Array) -> jax.Array:
    weights = barrier(kernel.reshape(-1, 1, 1, 1, kernel.shape[-1]).astype(jnp.float32))
    side = len(kernel)
    shifts = (tap for row in taps(padded, 1, side, 1) for tap in taps(row, 2, side, 1))
    terms = map(jnp.multiply, shifts, weights)
    return barrier(functools.reduce(jnp.add, terms).astype(padded.dtype))
