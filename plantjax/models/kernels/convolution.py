"""Chooses the fastest algorithm for each convolution on a CPU."""

import math

import jax
import jax.numpy as jnp

from plantjax.models.kernels import dense, stock, winograd
from plantjax.models.kernels.windows import (
    barrier,
    depth_to_space,
    pad_to,
    shift,
    space_to_depth,
    taps,
)
from plantjax.models.kernels.winograd import FilterHook

# Below these sizes, Winograd's transforms cost more than they save.
_MIN_CHANNELS = 32
_MIN_OUTPUT_PIXELS = 256


def fastest(
    x: jax.Array, kernel: jax.Array, stride: int, pad: int, hook: FilterHook | None = None
) -> jax.Array:
    """[B, H, W, C], [R, R, C, K] -> [B, H', W', K]."""
    side, _, channels, filters = kernel.shape
    size = [(length + 2 * pad - side) // stride + 1 for length in x.shape[1:3]]
    if x.dtype == jnp.float16:  # Winograd's transforms could overflow.
        return stock.convolve(x, kernel, stride, pad)
    folded_side = math.ceil(side / stride)
    if (
        3 <= folded_side <= winograd.LARGEST_KERNEL
        and min(channels * stride**2, filters) >= _MIN_CHANNELS
        and len(x) * math.prod(size) >= _MIN_OUTPUT_PIXELS
    ):
        if stride == 1:
            return winograd.convolve(x, kernel, pad, hook)
        return _strided_winograd(x, kernel, stride, pad, size, hook)
    if (
        stride == 1
        and 3 <= side // 2 + 1 <= winograd.LARGEST_KERNEL
        and 4 * filters >= _MIN_CHANNELS
        and len(x) * math.prod(size) >= 4 * _MIN_OUTPUT_PIXELS
    ):
        return _polyphase(x, kernel, pad, size, hook)
    # With fewer output pixels than the kernel has, XLA's own convolution is up to 30x slower.
    if side == 1 or math.prod(size) < side**2:
        return _im2col(x, kernel, stride, pad)
    # The barriers keep it out of a neighbouring reduction's fusion, where it would run slowly.
    return barrier(stock.convolve(barrier(x), kernel, stride, pad))


convolve = jax.jit(fastest, static_argnums=(2, 3))  # Traced once for all layers of one shape.


def _im2col(x: jax.Array, kernel: jax.Array, stride: int, pad: int) -> jax.Array:
    """One matrix product, with a row for each window."""
    x = pad_to(x, pad, [length + 2 * pad for length in x.shape[1:3]]) if pad else x
    rows = taps(x, 1, len(kernel), stride)
    pixels = [pixel for row in rows for pixel in taps(row, 2, len(kernel), stride)]
    windows = barrier(jnp.concatenate(pixels, axis=3))
    flat = barrier(jax.lax.collapse(windows, 0, 3))
    products = barrier(dense.multiply(flat, jax.lax.collapse(kernel, 0, 3)))
    return barrier(products.reshape(*windows.shape[:3], -1))


def _polyphase(
    x: jax.Array, kernel: jax.Array, pad: int, size: list[int], hook: FilterHook | None
) -> jax.Array:
    """Computes each 2x2 block of outputs as one pixel of a stride-2 convolution.

    This halves the kernel's side, so that Winograd applies, and quadruples the channels.
    """
    side, filters = len(kernel) + 1, kernel.transpose(3, 0, 1, 2)
    phases = [shift(shift(filters, 1, y, side), 2, x, side) for y in (0, 1) for x in (0, 1)]
    x = pad_to(x, pad, [length + length % 2 + side - 2 for length in size])
    y = _strided_winograd(
        x, jnp.concatenate(phases).transpose(1, 2, 3, 0), 2, 0, [-(-n // 2) for n in size], hook
    )
    return depth_to_space(y, 2)[:, : size[0], : size[1]]


def _strided_winograd(
    x: jax.Array,
    kernel: jax.Array,
    stride: int,
    pad: int,
    size: list[int],
    hook: FilterHook | None,
) -> jax.Array:
    """Turns a strided convolution into one at stride 1, by space-to-depth on both operands."""
    side = math.ceil(len(kernel) / stride)
    x = space_to_depth(pad_to(x, pad, [(n + side - 1) * stride for n in size]), stride)
    kernel = pad_to(kernel.transpose(3, 0, 1, 2), 0, [side * stride] * 2)
    return winograd.convolve(x, space_to_depth(kernel, stride).transpose(1, 2, 3, 0), 0, hook)
