"""A wide convolution with few channels and the max-pool after it, as one operation.

Apart, they leave most of each vector empty, and write an output of which the pool keeps little.
Here a tile is one pooling window. Down the image, tiles go through Winograd's transform. Across,
a tile spans two blocks of pixels, over which the kernel is laid once for each of its columns.
"""

import functools
import math

import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import numpy as np

from plantjax.models.kernels import convolution, pooling, winograd
from plantjax.models.kernels.windows import VECTOR_WIDTH, framed, shifted, stored, taps

_CACHE_BYTES = 2**24


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def convolve(x: jax.Array, kernel: jax.Array, stride: int, pad: int, window: int) -> jax.Array:
    """[B, H, W, C], [R, R, C, K] -> [B, H' // window, W' // window, K]."""
    side, _, _, filters = kernel.shape
    reach = math.ceil(side / stride)
    points = window + reach - 1
    if x.dtype != jnp.float32 or not window < points <= min(2 * window, winograd.LARGEST_TILE):
        return pooling.max_pool(convolution.convolve(x, kernel, stride, pad), window, window, 0)
    rows, columns = (((n + 2 * pad - side) // stride + 1) // window for n in x.shape[1:3])
    blocks = 2 * (columns // 2 + 1)
    inputs, by_kernel, outputs = winograd.matrices(window, reach)
    x = framed(x, pad, [(rows + 1) * window * stride, blocks * window * stride])
    tiles = _transformed(_in_blocks(x, stride, blocks), inputs, window)
    banded = jnp.tensordot(by_kernel, _banded(kernel, stride, window), 1)
    y = _pooled(tiles, banded, outputs)
    return y.reshape(len(y), rows, blocks, -1)[:, :, :columns, :filters]


def _in_blocks(x: jax.Array, stride: int, blocks: int) -> jax.Array:
    """Brings a block's `stride` rows together: [B, H, W, C] -> [B, H / s, s * W * C]."""
    batch, height = len(x), x.shape[1] // stride
    rows = jnp.unstack(stored(stored(x).reshape(batch, height, stride, blocks, -1)), axis=2)
    together = winograd.mixed(np.eye(stride, dtype=np.float32), rows, 3)
    return stored(stored(together).reshape(batch, height, -1))


def _transformed(x: jax.Array, matrix: np.ndarray, window: int) -> jax.Array:
    """[B, (rows + 1) * window, L] -> [B, N, rows, L]."""

    def transform(x: jax.Array) -> jax.Array:
        return stored(winograd.mixed(matrix, taps(x, 1, 2 * window, window)[: len(matrix)], 1))

    def backward(_: None, gradient: jax.Array) -> tuple[jax.Array]:
        return (winograd.overlaid(matrix.T, jnp.unstack(stored(gradient), axis=1), 1, window),)

    transformed = jax.custom_vjp(transform)
    transformed.defvjp(lambda x: (transform(x), None), backward)
    return transformed(x)


def _banded(kernel: jax.Array, stride: int, window: int) -> jax.Array:
    """[R, R, C, K] -> [R / s, two blocks, window * K], with K filled up to whole vectors."""
    side, _, _, filters = kernel.shape
    reach, block = math.ceil(side / stride), stride * window
    kernel = shifted(shifted(kernel, 0, 0, reach * stride), 3, 0, filters + -filters % VECTOR_WIDTH)
    places = jnp.stack([shifted(kernel, 1, i * stride, 2 * block) for i in range(window)], axis=3)
    width = window * kernel.shape[3]
    return places.reshape(reach, stride, 2, -1, width).swapaxes(1, 2).reshape(reach, -1, width)


def _pooled(tiles: jax.Array, banded: jax.Array, outputs: np.ndarray) -> jax.Array:
    """[B, N, rows, L], [N, two blocks, window * K] -> [B, rows * blocks / 2, 2, K]."""
    points, span, _ = banded.shape

    # The gradient shifts the tiles again, which costs less than keeping a copy.
    @functools.partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("won"))
    def of_image(even: jax.Array) -> jax.Array:
        even = stored(even)
        odd = shifted(even, 2, -span // 2, even.shape[2])
        products = (stored(part).reshape(points, -1, span) @ banded for part in (even, odd))
        return jnp.stack([_largest(part, outputs) for part in products], axis=1)

    if tiles.size * tiles.dtype.itemsize > _CACHE_BYTES:
        return stored(jax.lax.map(of_image, tiles))
    y = of_image(stored(tiles.swapaxes(0, 1)).reshape(points, -1, tiles.shape[3]))
    return stored(y).reshape(len(tiles), -1, *y.shape[1:])


def _largest(products: jax.Array, outputs: np.ndarray) -> jax.Array:
    """Transforms back, and takes each tile's largest: [N, tiles, window * K] -> [tiles, K]."""
    points, window = outputs.shape

    def forward(products: jax.Array) -> tuple[jax.Array, jax.Array]:
        parts = stored(products).reshape(points, products.shape[1], window, -1)
        best, winner = pooling.contest(
            [
                functools.reduce(jnp.add, (w * parts[i, :, column] for i, w in enumerate(row) if w))
                for row in outputs.T
                for column in range(window)
            ]
        )
        return best, jax.ad_checkpoint.checkpoint_name(winner, "won")

    def backward(winner: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
        winner = winner.astype(jnp.int32)
        by_row = [jnp.where(winner // window == row, gradient, 0) for row in range(window)]
        shares = stored(winograd.mixed(outputs, stored(by_row), 0))
        won = stored(winner % window)[None, :, None] == np.arange(window)[None, None, :, None]
        return (stored(jnp.where(won, shares[:, :, None], 0)).reshape(points, len(winner), -1),)

    largest = jax.custom_vjp(lambda products: forward(products)[0])
    largest.defvjp(forward, backward)
    return largest(products)
