"""A large dense layer's products with a small batch, in forms that XLA is fast at on a CPU."""

import jax
import jax.numpy as jnp

from plantjax.models.kernels import stock
from plantjax.models.kernels.windows import barrier

_BLOCK = 256  # Rows of the kernel in one block.
# Measured: these forms save half the time or more for such sizes, and nothing for others.
_MAX_BATCH_SIZE = 128
_MIN_WEIGHTS = 4096 * 4096
_MIN_BATCH_SIZE_FOR_BLOCKS = 32


def multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[..., C], [C, K] -> [..., K]."""
    is_large = x.ndim == 2 and len(x) <= _MAX_BATCH_SIZE and kernel.size >= _MIN_WEIGHTS
    return _multiply(x, kernel) if is_large else stock.multiply(x, kernel)


@jax.custom_vjp
def _multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    if len(x) < _MIN_BATCH_SIZE_FOR_BLOCKS or len(kernel) % _BLOCK:
        return x @ kernel
    blocks = x.reshape(len(x), -1, _BLOCK), kernel.reshape(-1, _BLOCK, kernel.shape[1])
    products = jnp.einsum("bpc,pck->pbk", *blocks, preferred_element_type=jnp.float32)
    return barrier(products).sum(axis=0).astype(x.dtype)


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    # Transposes the small operands, so that the kernel is read in order.
    return barrier(kernel @ barrier(gradient.T)).T, barrier(x.T) @ gradient


_multiply.defvjp(lambda x, kernel: (_multiply(x, kernel), (x, kernel)), _backward)
