"""Applies a window's crop, scale, flips and rotation in one antialiased bilinear resampling."""

import functools
import math

import jax
import jax.numpy as jnp

from plantjax.augment.geometry import Window
from plantjax.augment.preprocessing import IGNORED

_EDGE_SAMPLES = 32
# Without barriers, XLA fuses an array into its consumers and recomputes it for every filter tap.
_barrier = jax.lax.optimization_barrier


def resample(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """uint8 [H, W, 3] -> float32 [S, S, 3]."""
    sample = _resample_separable if window.angle is None else _resample_rotated
    return _maybe_transpose(sample(canvas, window, size), window)


def resample_mask(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """Nearest neighbour, with IGNORED outside the photo: uint8 [H, W] -> uint8 [S, S]."""
    points, _ = _sample_points(window, size)
    y, x = jnp.clip(jnp.floor(points), 0, window.extent[:, None, None] - 1).astype(jnp.int32)
    values = _take(canvas.reshape(-1), 0, y * canvas.shape[1] + x)
    return _maybe_transpose(jnp.where(_inside(points, window), values, IGNORED), window)


def fill_border(image: jax.Array, canvas: jax.Array, window: Window) -> jax.Array:
    """Fills the part of `image` [S, S, 3] outside the photo with the photo's mean edge colour."""
    last = window.extent - 1
    along = jnp.linspace(jnp.zeros(2), last, _EDGE_SAMPLES).astype(jnp.int32)
    (y, x), (bottom, right) = along.T, last.astype(jnp.int32)
    edge = jnp.stack([canvas[0, x], canvas[bottom, x], canvas[y, 0], canvas[y, right]])
    inside = _maybe_transpose(_inside(_sample_points(window, len(image))[0], window), window)
    inside, colour = _barrier((inside, edge.mean(axis=(0, 1))))
    return _barrier(jnp.where(inside[..., None], image, colour[None, None]))


def _maybe_transpose(x: jax.Array, window: Window) -> jax.Array:
    if window.transposed is None:
        return x
    return _barrier(jnp.where(window.transposed, _barrier(_barrier(x).swapaxes(0, 1)), x))


def _inside(points: jax.Array, window: Window) -> jax.Array:
    return jnp.all((points >= 0) & (points <= window.extent[:, None, None]), axis=0)


def _resample_separable(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """Filters one axis at a time, by gathers. Dense resize matrices would be mostly zeros."""
    strides, (height, width, _) = (window.stop - window.start) / size, canvas.shape
    # A transposed window may lay its long side along the photo's short one.
    longest = (height, width) if window.transposed is None else (max(height, width),) * 2
    taps_y, taps_x = (
        _taps(
            window.start[axis] + strides[axis] * (jnp.arange(size) + 0.5),
            jnp.abs(strides[axis]),
            window.extent[axis],
            canvas.shape[axis],
            longest[axis] / size,
        )
        for axis in (0, 1)
    )
    rows = _apply_taps(canvas.reshape(height, -1), 0, *taps_y).reshape(size, width, -1)
    return _apply_taps(rows, 1, *taps_x)


def _sample_points(window: Window, size: int) -> tuple[jax.Array, jax.Array]:
    """Returns each output pixel's position in the photo, [2, S, S], and their spacing, [2]."""
    steps = window.turn() * ((window.stop - window.start) / size)[None]
    offsets = jnp.arange(size) + 0.5 - size / 2
    centre = (window.start + window.stop) / 2
    points = [
        centre[axis] + steps[axis, 0] * offsets[:, None] + steps[axis, 1] * offsets[None]
        for axis in (0, 1)
    ]
    return jnp.stack(points), jnp.linalg.norm(steps, axis=1)


def _resample_rotated(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """Resamples a rotated window: each output pixel gathers the square under its filter."""
    (height, width, _), (points, strides) = canvas.shape, _barrier(_sample_points(window, size))
    taps_y, taps_x = (
        _barrier(
            _taps(points[axis], strides[axis], window.extent[axis], n, max(height, width) / size)
        )
        for axis, n in enumerate((height, width))
    )
    # Pack RGB into one int32, so that one gather fetches all three channels.
    red, green, blue = (canvas[..., channel].astype(jnp.int32) for channel in range(3))
    packed = _barrier((red | green << 8 | blue << 16).reshape(-1))
    shifts = 8 * jnp.arange(3)[:, None, None]

    def add_row(planes: jax.Array, tap: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        y, weight_y = tap
        for x, weight_x in zip(*taps_x, strict=True):
            pixels = _barrier(_take(packed, 0, y * width + x))
            planes += (weight_y * weight_x)[None] * (pixels[None] >> shifts & 255)
        return planes, None

    # Unrolled, the gathers of all rows would be in memory at once.
    planes, _ = jax.lax.scan(add_row, jnp.zeros((3, size, size)), taps_y)
    return _barrier(_barrier(planes * _inside(points, window)[None]).transpose(1, 2, 0))


def _taps(
    centres: jax.Array, stride: jax.Array, extent: jax.Array, length: int, longest_stride: float
) -> tuple[jax.Array, jax.Array]:
    """Returns the triangle filter's pixel indices and weights along one axis: [taps, ...] each."""
    count = math.ceil(2 * max(longest_stride, 1))
    radius = jnp.clip(stride, 1, count / 2)
    centres, offsets = centres[None], jnp.arange(count).reshape(-1, *(1,) * centres.ndim)
    pixels = jnp.floor(centres - radius + 0.5) + offsets
    triangle = jnp.maximum(1 - jnp.abs(pixels + 0.5 - centres) / radius, 0)
    weights = jnp.where((pixels >= 0) & (pixels < extent), triangle, 0)  # Skip the padding.
    weights /= jnp.maximum(functools.reduce(jnp.add, weights), 1e-6)[None]
    return pixels.clip(0, length - 1).astype(jnp.int32), weights


def _apply_taps(x: jax.Array, axis: int, pixels: jax.Array, weights: jax.Array) -> jax.Array:
    shape = [-1 if i == axis else 1 for i in range(x.ndim)]
    pairs = zip(*_barrier((pixels, weights)), strict=True)
    terms = (weight.reshape(shape) * _take(x, axis, indices) for indices, weight in pairs)
    return _barrier(functools.reduce(jnp.add, terms))


def _take(x: jax.Array, axis: int, indices: jax.Array) -> jax.Array:
    index = (slice(None),) * axis + (indices,)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
