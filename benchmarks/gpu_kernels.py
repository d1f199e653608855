"""Candidates to replace XLA's own operations on a GPU, not yet timed on one.

Images are [B, H, W, C].
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp

from plantjax.models.kernels import Kernels, pooling, stock
from plantjax.models.kernels.windows import barrier, pad_to, shift, taps

_CHANNEL_MULTIPLE = 8  # cuDNN's fast kernels read 16 bytes of channels at a time.
_MAX_WINDOW = 8  # So that a position in the window fits a uint8.


def convolve(x: jax.Array, kernel: jax.Array, stride: int, pad: int) -> jax.Array:
    """cuDNN's convolution. A strided one over RGB first gets more channels, by space-to-depth."""
    if stride == 1 or x.shape[-1] >= _CHANNEL_MULTIPLE:
        return stock.convolve(x, kernel, stride, pad)
    side = math.ceil(len(kernel) / stride)
    blocks = [(length + 2 * pad - len(kernel)) // stride + side for length in x.shape[1:3]]
    x = _fold(pad_to(barrier(x), pad, [n * stride for n in blocks]), stride)
    filters = _fold(pad_to(kernel.transpose(3, 0, 1, 2), 0, [side * stride] * 2), stride)
    return stock.convolve(x, filters.transpose(1, 2, 3, 0), 1, 0)


def _fold(x: jax.Array, stride: int) -> jax.Array:
    """Space-to-depth, padded with zeros to a multiple of 8 channels. It has no barriers."""
    batch, height, width, _ = x.shape
    blocks = x.reshape(batch, height // stride, stride, width // stride, -1).swapaxes(2, 3)
    x = blocks.reshape(batch, height // stride, width // stride, -1)
    return shift(x, 3, 0, math.ceil(x.shape[3] / _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE)


def max_pool(x: jax.Array, window: int, stride: int, pad: int) -> jax.Array:
    """Saves a byte for each argmax, and gathers the gradient in one kernel.

    XLA saves four int32 indices and scatters with atomics.
    """
    if window > _MAX_WINDOW:
        return pooling.max_pool(x, window, stride, pad)
    return _pool(barrier(x), x.shape[1:3], window, stride, pad)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _pool(x: jax.Array, size: tuple[int, ...], window: int, stride: int, pad: int) -> jax.Array:
    return stock.max_pool(x, window, stride, pad)


def _forward(
    x: jax.Array, size: tuple[int, ...], window: int, stride: int, pad: int
) -> tuple[jax.Array, jax.Array]:
    rows = taps(pad_to(x, pad, [side + 2 * pad for side in size], -jnp.inf), 1, window, stride)
    return pooling.max_and_argmax([tap for row in rows for tap in taps(row, 2, window, stride)])


def _backward(
    size: tuple[int, ...],
    window: int,
    stride: int,
    pad: int,
    argmax: jax.Array,
    gradient: jax.Array,
) -> tuple[jax.Array]:
    # Along each axis, input i * stride + phase is at offset phase + lag * stride in window i - lag.
    height, width = (math.ceil((side + pad) / stride) for side in size)
    phase, gradient = jnp.arange(stride, dtype=jnp.uint8), barrier(gradient)
    total = jnp.zeros((), gradient.dtype)  # Grows to [B, height, stride, width, stride, C].
    for lag_y, lag_x in itertools.product(range(math.ceil(window / stride)), repeat=2):
        lagged_argmax, lagged_gradient = (
            shift(shift(part, 1, lag_y, height), 2, lag_x, width)[:, :, None, :, None]
            for part in (argmax, gradient)
        )
        y = phase.reshape(1, 1, -1, 1, 1, 1) + lag_y * stride
        x = phase.reshape(1, 1, 1, 1, -1, 1) + lag_x * stride
        has_won = (y < window) & (x < window) & (lagged_argmax == y * window + x)
        total += jnp.where(has_won, lagged_gradient, 0)
    padded = total.reshape(len(total), height * stride, width * stride, -1)
    return (barrier(pad_to(padded, -pad, size)),)


_pool.defvjp(_forward, _backward)

GPU_KERNELS = Kernels(
    convolve,
    stock.depthwise,
    stock.multiply,
    max_pool,
    None,
    {
        # By default each convolution is launched alone, which splits a step into many CUDA graphs.
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION",
        "xla_gpu_graph_min_graph_size": 1,
    },
)
