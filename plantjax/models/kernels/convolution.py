"""Chooses the fastest form of each convolution on a CPU."""

import functools
import math

import jax
import jax.numpy as jnp

from plantjax.models.kernels import stock, winograd
from plantjax.models.kernels.windows import (
    VECTOR_WIDTH,
    folded,
    framed,
    shifted,
    stored,
    taps,
    unfolded,
)
from plantjax.models.kernels.winograd import Exchange

# With less, the transforms cost more than Winograd saves.
_LEAST_CHANNELS = 32
_LEAST_OUTPUT_PIXELS = 512


def fastest(
    x: jax.Array, kernel: jax.Array, stride: int, pad: int, exchange: Exchange | None = None
) -> jax.Array:
    """[B, H, W, C], [R, R, C, K] -> [B, H', W', K]."""
    side, _, channels, filters = kernel.shape
    size = [(length + 2 * pad - side) // stride + 1 for length in x.shape[1:3]]
    if x.dtype != jnp.float32:  # Winograd needs the digits.
        return stock.convolve(x, kernel, stride, pad)
    if side == 1 and not pad:
        pixels = stored(stored(x[:, ::stride, ::stride]).reshape(-1, channels))
        return stored(stored(pixels @ kernel[0, 0]).reshape(len(x), *size, filters))
    folded_side = math.ceil(side / stride)
    if (
        3 <= folded_side <= winograd.LARGEST_KERNEL
        and min(channels * stride**2, filters) >= _LEAST_CHANNELS
        and len(x) * math.prod(size) >= _LEAST_OUTPUT_PIXELS
    ):
        if stride == 1:
            return winograd.convolve(x, kernel, pad, exchange)
        return _strided_winograd(x, kernel, stride, pad, size, exchange)
    if (
        stride == 1
        and 3 <= side // 2 + 1 <= winograd.LARGEST_KERNEL
        and 4 * filters >= _LEAST_CHANNELS
        and len(x) * math.prod(size) >= 4 * _LEAST_OUTPUT_PIXELS
    ):
        return _in_phases(x, kernel, pad, size, exchange)
    return _direct(x, kernel, stride, pad)


convolve = jax.jit(fastest, static_argnums=(2, 3))  # Traced once for all layers of one shape.


def _in_phases(
    x: jax.Array, kernel: jax.Array, pad: int, size: list[int], exchange: Exchange | None
) -> jax.Array:
    """Each 2x2 pixels as one, at stride 2: half the kernel's side, and four times the channels."""
    side, filters = len(kernel) + 1, kernel.transpose(3, 0, 1, 2)
    places = [shifted(shifted(filters, 1, y, side), 2, x, side) for y in (0, 1) for x in (0, 1)]
    x = framed(x, pad, [length + length % 2 + side - 2 for length in size])
    y = _strided_winograd(
        x, jnp.concatenate(places).transpose(1, 2, 3, 0), 2, 0, [-(-n // 2) for n in size], exchange
    )
    return unfolded(y, 2)[:, : size[0], : size[1]]


def _strided_winograd(
    x: jax.Array,
    kernel: jax.Array,
    stride: int,
    pad: int,
    size: list[int],
    exchange: Exchange | None,
) -> jax.Array:
    side = math.ceil(len(kernel) / stride)
    x = folded(framed(x, pad, [(n + side - 1) * stride for n in size]), stride)
    kernel = framed(kernel.transpose(3, 0, 1, 2), 0, [side * stride] * 2)
    return winograd.convolve(x, folded(kernel, stride).transpose(1, 2, 3, 0), 0, exchange)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _direct(x: jax.Array, kernel: jax.Array, stride: int, pad: int) -> jax.Array:
    """XLA's convolution, with the kernel's gradient as a matrix product, which is faster."""
    return stock.convolve(x, kernel, stride, pad)


def _forward(
    x: jax.Array, kernel: jax.Array, stride: int, pad: int
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return stock.convolve(x, kernel, stride, pad), (x, kernel)


def _backward(
    stride: int, pad: int, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    (x, kernel), gradient = saved, stored(gradient)
    (by_x,) = jax.linear_transpose(lambda x: stock.convolve(x, kernel, stride, pad), x)(gradient)
    flat = gradient.reshape(-1, gradient.shape[-1])
    padded = stored(framed(x, pad, [length + 2 * pad for length in x.shape[1:3]]))
    by_kernel = jnp.stack([patch @ flat for patch in _patches(padded, len(kernel), stride)])
    return by_x, stored(by_kernel.reshape(kernel.shape))


def _patches(x: jax.Array, side: int, stride: int) -> list[jax.Array]:
    """What the kernel's elements meet, in their order, in pieces [elements, B * H' * W']."""
    channels = x.shape[-1]
    if channels >= VECTOR_WIDTH:
        places = (tap for row in taps(x, 1, side, stride) for tap in taps(row, 2, side, stride))
        return [stored(place).reshape(-1, channels).T for place in places]
    # Too few channels to fill a vector, as in RGB: run along the image's rows instead.
    columns = stored(jnp.stack(taps(stored(x.transpose(3, 0, 1, 2)), 3, side, stride)))
    return [stored(row).reshape(side * channels, -1) for row in taps(columns, 3, side, stride)]


_direct.defvjp(_forward, _backward)
