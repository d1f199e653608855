"""Fuses a large-kernel convolution over few channels with the max-pool that follows it.

Run separately, they leave most SIMD lanes empty and write an output that the pool mostly discards.
Here each tile is one pooling window. Vertically, tiles go through the Winograd transform.
Horizontally, a tile spans two blocks of pixels, and is multiplied by a banded matrix that holds a
shifted copy of the kernel for each of the window's columns.
"""

import functools
import math

import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import numpy as np

from plantjax.models.kernels import convolution, pooling, winograd
from plantjax.models.kernels.windows import VECTOR_WIDTH, barrier, pad_to, shift, taps

_CACHE_BYTES = 2**24  # Batches above this size are processed one image at a time.
_SAVE_ARGMAX = jax.checkpoint_policies.save_only_these_names("argmax")


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def convolve(x: jax.Array, kernel: jax.Array, stride: int, pad: int, window: int) -> jax.Array:
    """[B, H, W, C], [R, R, C, K] -> [B, H' // window, W' // window, K]."""
    side, _, _, filters = kernel.shape
    folded_side = math.ceil(side / stride)
    points = window + folded_side - 1
    if not window < points <= min(2 * window, winograd.LARGEST_TILE):
        return pooling.max_pool(convolution.convolve(x, kernel, stride, pad), window, window, 0)
    dtype = x.dtype  # Tiles this large need float32.
    x, kernel = x.astype(jnp.float32), kernel.astype(jnp.float32)
    rows, columns = (((n + 2 * pad - side) // stride + 1) // window for n in x.shape[1:3])
    blocks = 2 * (columns // 2 + 1)
    input_matrix, kernel_matrix, output_matrix = winograd.matrices(window, folded_side)
    x = pad_to(x, pad, [(rows + 1) * window * stride, blocks * window * stride])
    tiles = _transform_rows(_to_blocks(x, stride, blocks), input_matrix, window)
    banded = jnp.tensordot(kernel_matrix, _banded_kernel(kernel, stride, window), 1)
    y = _multiply_and_pool(tiles, banded, output_matrix)
    return y.reshape(len(y), rows, blocks, -1)[:, :, :columns, :filters].astype(dtype)


def _to_blocks(x: jax.Array, stride: int, blocks: int) -> jax.Array:
    """Makes each block's `stride` rows contiguous: [B, H, W, C] -> [B, H / s, s * W * C]."""
    batch, height = len(x), x.shape[1] // stride
    rows = jnp.unstack(barrier(barrier(x).reshape(batch, height, stride, blocks, -1)), axis=2)
    stacked = winograd.combine(np.eye(stride, dtype=np.float32), rows, 3)
    return barrier(barrier(stacked).reshape(batch, height, -1))


def _transform_rows(x: jax.Array, matrix: np.ndarray, window: int) -> jax.Array:
    """Applies the input transform vertically: [B, (rows + 1) * window, L] -> [B, N, rows, L]."""

    def transform(x: jax.Array) -> jax.Array:
        return barrier(winograd.combine(matrix, taps(x, 1, 2 * window, window)[: len(matrix)], 1))

    def backward(_: None, gradient: jax.Array) -> tuple[jax.Array]:
        return (winograd.overlap_add(matrix.T, jnp.unstack(barrier(gradient), axis=1), 1, window),)

    transformed = jax.custom_vjp(transform)
    transformed.defvjp(lambda x: (transform(x), None), backward)
    return transformed(x)


def _banded_kernel(kernel: jax.Array, stride: int, window: int) -> jax.Array:
    """[R, R, C, K] -> [R / s, two blocks, window * K], with K padded to whole SIMD vectors."""
    side, _, _, filters = kernel.shape
    folded_side, block = math.ceil(side / stride), stride * window
    kernel = shift(kernel, 0, 0, folded_side * stride)
    kernel = shift(kernel, 3, 0, filters + -filters % VECTOR_WIDTH)
    copies = jnp.stack([shift(kernel, 1, i * stride, 2 * block) for i in range(window)], axis=3)
    width = window * kernel.shape[3]
    by_block = copies.reshape(folded_side, stride, 2, -1, width).swapaxes(1, 2)
    return by_block.reshape(folded_side, -1, width)


def _multiply_and_pool(tiles: jax.Array, banded: jax.Array, output_matrix: np.ndarray) -> jax.Array:
    """[B, N, rows, L], [N, two blocks, window * K] -> [B, rows * blocks / 2, 2, K]."""
    points, span, _ = banded.shape

    # The backward pass recomputes the shifted tiles, which is cheaper than storing them.
    @functools.partial(jax.checkpoint, policy=_SAVE_ARGMAX)
    def pool_tiles(even: jax.Array) -> jax.Array:
        even = barrier(even)
        odd = shift(even, 2, -span // 2, even.shape[2])
        products = (barrier(part).reshape(points, -1, span) @ banded for part in (even, odd))
        return jnp.stack([_tile_max(part, output_matrix) for part in products], axis=1)

    if tiles.size * tiles.dtype.itemsize > _CACHE_BYTES:
        return barrier(jax.lax.map(pool_tiles, tiles))
    y = pool_tiles(barrier(tiles.swapaxes(0, 1)).reshape(points, -1, tiles.shape[3]))
    return barrier(y).reshape(len(tiles), -1, *y.shape[1:])


def _tile_max(products: jax.Array, output_matrix: np.ndarray) -> jax.Array:
    """Applies the output transform and max-pools: [N, tiles, window * K] -> [tiles, K]."""
    points, window = output_matrix.shape

    def forward(products: jax.Array) -> tuple[jax.Array, jax.Array]:
        parts = barrier(products).reshape(points, products.shape[1], window, -1)
        best, argmax = pooling.max_and_argmax(
            [
                functools.reduce(jnp.add, (w * parts[i, :, column] for i, w in enumerate(row) if w))
                for row in output_matrix.T
                for column in range(window)
            ]
        )
        return best, jax.ad_checkpoint.checkpoint_name(argmax, "argmax")

    def backward(argmax: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
        argmax = argmax.astype(jnp.int32)
        by_row = [jnp.where(argmax // window == row, gradient, 0) for row in range(window)]
        grads = barrier(winograd.combine(output_matrix, barrier(by_row), 0))
        is_max = barrier(argmax % window)[None, :, None] == np.arange(window)[None, None, :, None]
        return (barrier(jnp.where(is_max, grads[:, :, None], 0)).reshape(points, len(argmax), -1),)

    tile_max = jax.custom_vjp(lambda products: forward(products)[0])
    tile_max.defvjp(forward, backward)
    return tile_max(products)
