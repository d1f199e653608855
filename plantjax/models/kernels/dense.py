"""Matrix products, in the forms that XLA is fast at on a CPU."""

import functools

import jax
import jax.numpy as jnp

from plantjax.models.kernels.windows import barrier

_BLOCK = 256  # Rows of the kernel in one block.
# For a kernel this large and so few rows, XLA's plain products can be several times slower.
_MIN_WEIGHTS = 2**23
_MAX_BATCH_SIZE = 128
_MIN_BATCH_SIZE_FOR_BLOCKS = 32

# Keeps bfloat16 operands as they are. XLA would widen them to float32 for an explicit transpose.
product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


def multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[..., C], [C, K] -> [..., K], in the dtype of `x`."""
    rows = x.reshape(-1, len(kernel))
    # Rounding a large kernel would take longer than its product with a few rows.
    dtype = kernel.dtype if _is_large(rows, kernel) else x.dtype
    y = _multiply(rows.astype(dtype), kernel.astype(dtype))
    return y.reshape(*x.shape[:-1], -1).astype(x.dtype)


def _is_large(x: jax.Array, kernel: jax.Array) -> bool:
    return len(x) <= _MAX_BATCH_SIZE and kernel.size >= _MIN_WEIGHTS


@jax.custom_vjp
def _multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    if not _is_large(x, kernel) or len(x) < _MIN_BATCH_SIZE_FOR_BLOCKS or len(kernel) % _BLOCK:
        return product("bc,ck->bk", x, kernel).astype(x.dtype)
    blocks = x.reshape(len(x), -1, _BLOCK), kernel.reshape(-1, _BLOCK, kernel.shape[1])
    return barrier(product("bpc,pck->pbk", *blocks)).sum(axis=0).astype(x.dtype)


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    if _is_large(x, kernel):  # Transposes the small operands, so that the kernel is read in order.
        grad_x = barrier(kernel @ barrier(gradient.T)).T
    else:
        grad_x = product("bk,ck->bc", gradient, kernel)
    return grad_x.astype(x.dtype), product("bc,bk->ck", x, gradient).astype(kernel.dtype)


_multiply.defvjp(lambda x, kernel: (_multiply(x, kernel), (x, kernel)), _backward)
