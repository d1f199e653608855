"""XLA's own operations, which on a GPU are cuDNN's. Images are [B, H, W, C]."""

import jax
from flax import nnx
from jax import lax


def convolve(x: jax.Array, kernel: jax.Array, stride: int, pad: int) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(pad, pad)] * 2, dimension_numbers=layout
    )


def max_pool(x: jax.Array, window: int, stride: int, pad: int) -> jax.Array:
    return nnx.max_pool(x, (window,) * 2, (stride,) * 2, [(pad, pad)] * 2)
