"""Winograd convolution (Lavin and Gray 2016), which needs about a quarter of the multiplications.

Tiles of the input and the kernel are transformed so that a convolution becomes one matrix product
for each point of a tile. Both gradients are such products too, and reuse the tiles.

The transforms are always in float32. With bfloat16 inputs, the products take bfloat16 operands,
unless the tile is so large that it would amplify their rounding to over about 1%.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from plantjax.models.kernels.dense import product
from plantjax.models.kernels.windows import barrier, interleave, pad_to, shift, taps

# The interpolation points, besides infinity. More points would lose too much precision.
_POINTS = (0, 1, -1, 2, -0.5, -2, 0.5)
LARGEST_TILE = len(_POINTS) + 1
LARGEST_KERNEL = 5
# By their number, points that amplify rounding less than the first few of those.
_BETTER_POINTS = {4: (0.4, -0.4, 1.25, -1.25), 5: (0, 2 / 3, -2 / 3, 1.5, -1.5)}
_LARGEST_BFLOAT16_TILE = 6

# Receives each transformed filter and returns the one to use, so that inference can cache them.
FilterHook = Callable[[jax.Array], jax.Array]


class _Transforms(NamedTuple):
    inputs: np.ndarray  # [N, N]. Input tiles overlap.
    kernel: np.ndarray  # [N * N, R * R]
    outputs: np.ndarray  # [N, T], where N = T + R - 1. Output tiles do not overlap.
    dtype: DTypeLike  # Of the products' operands.


def _transforms(size: Sequence[int], kernel: int, dtype: DTypeLike) -> _Transforms:
    """Returns the transforms for the tile side T whose products cost the least."""

    def operands(tile: int) -> np.dtype:
        return np.dtype(dtype if tile + kernel - 1 <= _LARGEST_BFLOAT16_TILE else np.float32)

    def cost(tile: int) -> int:
        tiles = math.prod(math.ceil(side / tile) for side in size)
        return (tile + kernel - 1) ** 2 * tiles * operands(tile).itemsize

    tile = min(range(kernel - 1, min(LARGEST_TILE + 1 - kernel, 5) + 1), key=cost)
    inputs, kernel_1d, outputs = matrices(tile, kernel)
    return _Transforms(inputs, np.kron(kernel_1d, kernel_1d), outputs, operands(tile))


def matrices(tile: int, kernel: int) -> list[np.ndarray]:
    """Returns the 1-D transforms for inputs [N, N], kernel [N, R] and outputs [N, T]."""
    side = tile + kernel - 1
    points = _BETTER_POINTS.get(side - 1, _POINTS[: side - 1])

    def powers(count: int) -> np.ndarray:
        finite = np.vander(points, count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])

    exact = np.linalg.inv(powers(side)).T, powers(kernel), powers(tile)
    return [matrix.astype(np.float32) for matrix in exact]


def convolve(
    x: jax.Array, kernel: jax.Array, pad: int, hook: FilterHook | None = None
) -> jax.Array:
    """Convolves at stride 1: [B, H, W, C], [R, R, C, K] -> [B, H', W', K]."""
    if hook:
        return _forward(x, kernel, pad, x.shape[1:3], hook)[0]
    return _convolve(x, kernel, pad, x.shape[1:3])


def _forward(
    x: jax.Array,
    kernel: jax.Array,
    pad: int,
    size: tuple[int, ...],
    hook: FilterHook | None = None,
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    overlap = len(kernel) - 1
    out_size = [side + 2 * pad - overlap for side in size]
    transforms = _transforms(out_size, len(kernel), x.dtype)
    tile = transforms.outputs.shape[1]
    padded = pad_to(x, pad, [math.ceil(side / tile) * tile + overlap for side in out_size])
    tiles = _split(padded, transforms.inputs, tile, transforms.dtype)
    filters = _filters(kernel, transforms)
    filters = hook(filters) if hook else filters
    products = product("ptc,pck->ptk", _flat(tiles), filters).reshape(*tiles.shape[:-1], -1)
    y = _join(products, transforms.outputs, tile)
    return pad_to(y, 0, out_size).astype(x.dtype), (tiles, kernel)


def _backward(
    pad: int, size: tuple[int, ...], saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    tiles, kernel = saved
    # Transforming the kernel again saves memory. The barrier keeps XLA from doing it early.
    kernel, gradient = barrier((kernel, gradient))
    transforms = _transforms(gradient.shape[1:3], len(kernel), gradient.dtype)
    tile = transforms.outputs.shape[1]
    padded = pad_to(gradient, 0, [count * tile for count in tiles.shape[3:5]])
    products = _flat(_split(padded, transforms.outputs, tile, transforms.dtype))
    grad_filters = product("ptc,ptk->pck", _flat(tiles), products)
    grad_kernel = jnp.tensordot(transforms.kernel.T, grad_filters, 1)
    filters = _filters(barrier(kernel.swapaxes(2, 3)), transforms)
    grad_tiles = product("ptk,pkc->ptc", products, filters).reshape(tiles.shape)
    grad_x = pad_to(_join(grad_tiles, transforms.inputs, tile), -pad, size)
    grad_kernel = barrier(grad_kernel.reshape(kernel.shape))
    return grad_x.astype(gradient.dtype), grad_kernel.astype(kernel.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: jax.Array, kernel: jax.Array, pad: int, size: tuple[int, ...]) -> jax.Array:
    return _forward(x, kernel, pad, size)[0]


_convolve.defvjp(_forward, _backward)


def _filters(kernel: jax.Array, transforms: _Transforms) -> jax.Array:
    """Transforms a kernel: [R, R, C, K] -> [N * N, C, K]."""
    flat = kernel.reshape(-1, *kernel.shape[2:]).astype(jnp.float32)
    return jnp.tensordot(transforms.kernel, flat, 1).astype(transforms.dtype)


def _split(x: jax.Array, matrix: np.ndarray, tile: int, dtype: DTypeLike) -> jax.Array:
    """Extracts and transforms tiles: [B, H, W, C] -> [N, N, B, tile rows, tile columns, C]."""
    rows = combine(matrix, taps(barrier(x), 1, matrix.shape[1], tile), 0)
    return barrier(combine(matrix, taps(barrier(rows), 3, matrix.shape[1], tile), 1).astype(dtype))


def _join(x: jax.Array, matrix: np.ndarray, tile: int) -> jax.Array:
    """The transpose of `_split`."""
    rows = overlap_add(matrix.T, jnp.unstack(barrier(x), axis=1), 3, tile)
    return overlap_add(matrix.T, jnp.unstack(rows), 1, tile)


def overlap_add(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int, tile: int) -> jax.Array:
    """Combines `parts` into tiles by `matrix`, and overlap-adds the tiles along `axis`."""
    if len(matrix) > tile:  # Each tile's end overlaps the start of the next.
        end = np.pad(matrix[tile:], ((0, 2 * tile - len(matrix)), (0, 0)))
        matrix, count = np.hstack([matrix[:tile], end]), parts[0].shape[axis] + 1
        parts = [shift(part, axis, lag, count) for lag in (0, 1) for part in parts]
    return interleave(combine(matrix, parts, axis + 1), axis)


def combine(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """Returns a weighted sum of `parts` for each row of `matrix`, stacked along a new `axis`."""
    shape = [-1 if i == axis else 1 for i in range(parts[0].ndim + 1)]
    pairs = zip(matrix.T, parts, strict=True)
    return functools.reduce(
        jnp.add, (w.reshape(shape) * jnp.expand_dims(p, axis) for w, p in pairs)
    )


def _flat(tiles: jax.Array) -> jax.Array:
    """[N, N, B, tile rows, tile columns, C] -> [N * N, tiles, C]."""
    return tiles.reshape(len(tiles) ** 2, -1, tiles.shape[-1])
