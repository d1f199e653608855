"""Augmentations that choose which part of a photo is seen, and the one resampling they share."""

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
    """Bilinear and antialiased, as two matrix products: uint8 [H, W, 3] -> float32 [S, S, 3]."""
    start, stop, extent = window
    down, across = (_weights(start[i], stop[i], extent[i], canvas.shape[i], size) for i in (0, 1))
    rows = jnp.einsum("yh,hwc->ywc", down, canvas.astype(jnp.float32))
    return jnp.einsum("xw,ywc->yxc", across, rows)


def _weights(
    start: jax.Array, stop: jax.Array, extent: jax.Array, length: int, size: int
) -> jax.Array:
    """How much each of `length` canvas pixels adds to each output pixel: float32 [S, length]."""
    stride = (stop - start) / size
    centres = start + stride * (jnp.arange(size)[:, None] + 0.5)
    pixels = jnp.arange(length)[None] + 0.5
    triangle = jnp.maximum(1 - jnp.abs(pixels - centres) / jnp.maximum(jnp.abs(stride), 1), 0)
    weights = jnp.where(pixels < extent, triangle, 0)  # The canvas's padding is never seen.
    return weights / weights.sum(axis=1, keepdims=True)
