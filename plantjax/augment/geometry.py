"""Augmentations that choose which part of a photo is seen, and the one resampling they share."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

_CROP_ATTEMPTS = 10


class Window(NamedTuple):
    """The part of a photo that fills the model's input. Each field is (y, x), float32 [2]."""

    start: jax.Array
    stop: jax.Array  # Less than `start` along a mirrored axis.
    extent: jax.Array  # The whole photo's height and width.


def crop(key: jax.Array, strength: float, window: Window) -> Window:
    """Random sized crop, of aspect 3/4 to 4/3, that removes up to this share of the area."""
    area_key, aspect_key, invert_key, place_key = jax.random.split(key, 4)
    attempts = (_CROP_ATTEMPTS,)
    area = window.extent.prod() * jax.random.uniform(area_key, attempts, minval=1 - strength)
    aspect = jax.random.uniform(aspect_key, attempts, minval=3 / 4, maxval=4 / 3)
    aspect = jnp.where(jax.random.bernoulli(invert_key, shape=attempts), 1 / aspect, aspect)
    sizes = jnp.sqrt(jnp.stack([area / aspect, area * aspect], axis=1))
    fits = jnp.all(sizes <= window.extent[None], axis=1)
    # Where no attempt fits, as on a long narrow photo, take the largest centred square.
    size = jnp.where(fits.any(), sizes[fits.argmax()], window.extent.min())
    start = (window.extent - size) * jnp.where(fits.any(), jax.random.uniform(place_key, (2,)), 0.5)
    return Window(start, start + size, window.extent)


def horizontal_flip(key: jax.Array, strength: float, window: Window) -> Window:
    """Chance of mirroring left to right."""
    mirror = jax.random.bernoulli(key, strength) & jnp.array([False, True])
    start, stop, extent = window
    return Window(jnp.where(mirror, stop, start), jnp.where(mirror, start, stop), extent)


def resample(canvas: jax.Array, window: Window, size: int) -> jax.Array:
    """Bilinear and antialiased, one axis at a time: uint8 [H, W, 3] -> float32 [S, S, 3].

    Each output pixel sums the few pixels under its filter. As two dense matrix products, nearly all
    the work would be on zeros.
    """
    (start, stop, extent), (height, width, _) = window, canvas.shape
    down, across = (_taps(start[i], stop[i], extent[i], canvas.shape[i], size) for i in (0, 1))
    rows = _filtered(canvas.reshape(height, -1), 0, *down).reshape(size, width, -1)
    return _filtered(rows, 1, *across)


def _taps(
    start: jax.Array, stop: jax.Array, extent: jax.Array, length: int, size: int
) -> tuple[jax.Array, jax.Array]:
    """The pixels under each output pixel's filter, int32 [taps, S], and their weights."""
    stride = (stop - start) / size
    count = math.ceil(2 * max(length / size, 1))  # Enough for a window as long as the canvas.
    radius = jnp.clip(jnp.abs(stride), 1, count / 2)
    centres = start + stride * (jnp.arange(size)[None] + 0.5)
    pixels = jnp.floor(centres - radius + 0.5) + jnp.arange(count)[:, None]
    triangle = jnp.maximum(1 - jnp.abs(pixels + 0.5 - centres) / radius, 0)
    weights = jnp.where((pixels >= 0) & (pixels < extent), triangle, 0)  # Never the padding.
    weights /= jnp.maximum(weights.sum(axis=0, keepdims=True), 1e-6)
    return pixels.clip(0, length - 1).astype(jnp.int32), weights


def _filtered(x: jax.Array, axis: int, pixels: jax.Array, weights: jax.Array) -> jax.Array:
    shape = [-1 if i == axis else 1 for i in range(x.ndim)]
    pixels, weights = jax.lax.optimization_barrier((pixels, weights))
    terms = (
        weight.reshape(shape)
        * x.at[(slice(None),) * axis + (at,)].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        for at, weight in zip(pixels, weights, strict=True)
    )
    # Without the barriers, XLA would compute this again for each tap of whatever follows.
    return jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))
