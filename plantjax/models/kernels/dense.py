"""A dense layer's matrix product, in blocks where XLA's own is slow on a CPU."""

import jax
import jax.numpy as jnp

from plantjax.models.kernels import stock
from plantjax.models.kernels.windows import barrier

_BLOCK = 256  # Rows of the kernel in one block.
# Measured: blocks save up to half the time for these sizes, and nothing for others.
_BATCH_SIZES = range(32, 129)
_MIN_WEIGHTS = 4096 * 4096


def multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[..., C], [C, K] -> [..., K]."""
    is_slow = x.ndim == 2 and len(x) in _BATCH_SIZES and kernel.size >= _MIN_WEIGHTS
    # In lower precision, each block's sum would be rounded.
    if not is_slow or len(kernel) % _BLOCK or x.dtype != jnp.float32:
        return stock.multiply(x, kernel)
    blocks = x.reshape(len(x), -1, _BLOCK), kernel.reshape(-1, _BLOCK, kernel.shape[1])
    return barrier(jnp.einsum("bpc,pck->pbk", *blocks)).sum(axis=0)
