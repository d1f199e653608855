"""The one resampling that crop, scale, flips and rotation share: bilinear and antialiased."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp

from plantjax.augment.geometry import Window
from plantjax.augment.preprocessing import IGNORED

_EDGE_SAMPLES = 32
_stored = jax.lax.optimization_barrier  # Or XLA computes it again for each tap that follows.


def resample(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """uint8 [H, W, 3] -> float32 [S, S, 3]."""
    return _transposed(
        (_upright if window.angle is None else _turned)(canvas, window, size), window
    )


def resample_mask(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """The nearest value, or IGNORED beyond the photo: uint8 [H, W] -> uint8 [S, S]."""
    points, _ = _sample_points(window, size)
    y, x = jnp.clip(jnp.floor(points), 0, window.extent[:, None, None] - 1).astype(jnp.int32)
    found = _take(canvas.reshape(-1), 0, y * canvas.shape[1] + x)
    return _transposed(jnp.where(_inside(points, window), found, IGNORED), window)


def filled(image: jax.Array, canvas: jax.Array, window: Window) -> jax.Array:
    """A resampled `image` [S, S, 3] with the mean colour of the photo's edge around it."""
    last = window.extent - 1
    along = jnp.linspace(jnp.zeros(2), last, _EDGE_SAMPLES).astype(jnp.int32)
    (y, x), (bottom, right) = along.T, last.astype(jnp.int32)
    edge = jnp.stack([canvas[0, x], canvas[bottom, x], canvas[y, 0], canvas[y, right]])
    inside = _transposed(_inside(_sample_points(window, len(image))[0], window), window)
    inside, colour = _stored((inside, edge.mean(axis=(0, 1))))
    return _stored(jnp.where(inside[..., None], image, colour[None, None]))


def _transposed(x: jax.Array, window: Window) -> jax.Array:
    if window.transposed is None:
        return x
    return _stored(jnp.where(window.transposed, _stored(_stored(x).swapaxes(0, 1)), x))


def _inside(points: jax.Array, window: Window) -> jax.Array:
    return jnp.all((points >= 0) & (points <= window.extent[:, None, None]), axis=0)


def _upright(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """One axis at a time. As two dense matrix products, nearly all the work would be on zeros."""
    strides, (height, width, _) = (window.stop - window.start) / size, canvas.shape
    # A transposed window may lay its long side along the photo's short one.
    longest = (height, width) if window.transposed is None else (max(height, width),) * 2
    down, across = (
        _taps(
            window.start[axis] + strides[axis] * (jnp.arange(size) + 0.5),
            jnp.abs(strides[axis]),
            window.extent[axis],
            canvas.shape[axis],
            longest[axis] / size,
        )
        for axis in (0, 1)
    )
    rows = _filtered(canvas.reshape(height, -1), 0, *down).reshape(size, width, -1)
    return _filtered(rows, 1, *across)


def _sample_points(window: Window, size: int) -> tuple[jax.Array, jax.Array]:
    """Where each output pixel lies in the photo, float32 [2, S, S], and how far apart, [2]."""
    steps = window.turn() * ((window.stop - window.start) / size)[None]
    offsets = jnp.arange(size) + 0.5 - size / 2
    centre = (window.start + window.stop) / 2
    points = [
        centre[axis] + steps[axis, 0] * offsets[:, None] + steps[axis, 1] * offsets[None]
        for axis in (0, 1)
    ]
    return jnp.stack(points), jnp.linalg.norm(steps, axis=1)


def _turned(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """Each output pixel gathers the square of pixels under its filter."""
    (height, width, _), (points, strides) = canvas.shape, _stored(_sample_points(window, size))
    down, across = (
        _stored(
            _taps(points[axis], strides[axis], window.extent[axis], n, max(height, width) / size)
        )
        for axis, n in enumerate((height, width))
    )
    # A pixel's channels as one number, so that one gather fetches them all.
    red, green, blue = (canvas[..., channel].astype(jnp.int32) for channel in range(3))
    packed = _stored((red | green << 8 | blue << 16).reshape(-1))
    shifts = 8 * jnp.arange(3)[:, None, None]
    planes = jnp.zeros((3, size, size))
    for (y, weight_y), (x, weight_x) in itertools.product(
        zip(*down, strict=True), zip(*across, strict=True)
    ):
        found = _stored(_take(packed, 0, y * width + x))
        planes += (weight_y * weight_x)[None] * (found[None] >> shifts & 255)
    return _stored(_stored(planes * _inside(points, window)[None]).transpose(1, 2, 0))


def _taps(
    centres: jax.Array, stride: jax.Array, extent: jax.Array, length: int, longest_stride: float
) -> tuple[jax.Array, jax.Array]:
    """Along one axis, the pixels under each of `centres`, int32 [taps, ...], and their weights."""
    count = math.ceil(2 * max(longest_stride, 1))
    radius = jnp.clip(stride, 1, count / 2)
    centres, offsets = centres[None], jnp.arange(count).reshape(-1, *(1,) * centres.ndim)
    pixels = jnp.floor(centres - radius + 0.5) + offsets
    triangle = jnp.maximum(1 - jnp.abs(pixels + 0.5 - centres) / radius, 0)
    weights = jnp.where((pixels >= 0) & (pixels < extent), triangle, 0)  # Never the padding.
    weights /= jnp.maximum(functools.reduce(jnp.add, weights), 1e-6)[None]
    return pixels.clip(0, length - 1).astype(jnp.int32), weights


def _filtered(x: jax.Array, axis: int, pixels: jax.Array, weights: jax.Array) -> jax.Array:
    shape = [-1 if i == axis else 1 for i in range(x.ndim)]
    pairs = zip(*_stored((pixels, weights)), strict=True)
    terms = (weight.reshape(shape) * _take(x, axis, at) for at, weight in pairs)
    return _stored(functools.reduce(jnp.add, terms))


def _take(x: jax.Array, axis: int, at: jax.Array) -> jax.Array:
    index = (slice(None),) * axis + (at,)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
