"""XLA's own operations, which on a GPU are cuDNN's. Images are [B, H, W, C]."""

import jax
from flax import nnx
from jax import lax

_LAYOUT = ("NHWC", "HWIO", "NHWC")


def convolve(x: jax.Array, kernel: jax.Array, stride: int, pad: int) -> jax.Array:
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(pad, pad)] * 2, dimension_numbers=_LAYOUT
    )


def depthwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, C], [R, R, 1, C] -> [B, H, W, C]."""
    return lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=_LAYOUT, feature_group_count=x.shape[-1]
    )


def multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[..., C], [C, K] -> [..., K], in the dtype of `x`."""
    return lax.dot_general(x, kernel.astype(x.dtype), (((x.ndim - 1,), (0,)), ((), ())))


def max_pool(x: jax.Array, window: int, stride: int, pad: int) -> jax.Array:
    return nnx.max_pool(x, (window,) * 2, (stride,) * 2, [(pad, pad)] * 2)
