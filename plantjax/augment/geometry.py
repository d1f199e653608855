"""Augmentations that choose which part of a photo is seen."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_CROP_ATTEMPTS = 10


class Window(NamedTuple):
    """The part of a photo that fills the model's input. Each field is (y, x), float32 [2]."""

    start: jax.Array
    stop: jax.Array  # Less than `start` along a mirrored axis.
    extent: jax.Array  # The whole photo's height and width.
    angle: jax.Array | None = None  # Radians, float32 [], by which it is turned about its centre.
    transposed: jax.Array | None = None  # bool []: whether rows then become columns.
    # The width over the height of prediction's window: the photo's, where that is squashed.
    aspect: jax.Array | float = 1.0

    def turn(self) -> jax.Array:
        """From the window's axes to the photo's: float32 [2, 2]."""
        angle = 0.0 if self.angle is None else self.angle
        return jnp.array([[jnp.cos(angle), jnp.sin(angle)], [-jnp.sin(angle), jnp.cos(angle)]])

    def project(self, point: jax.Array) -> jax.Array:
        """Where the photo's pixel (y, x) is seen, as shares of the view's side: [2] -> [2]."""
        offset = jnp.sum(self.turn() * (point - (self.start + self.stop) / 2)[:, None], axis=0)
        shares = 0.5 + offset / (self.stop - self.start)
        return (
            shares if self.transposed is None else jnp.where(self.transposed, shares[::-1], shares)
        )


def crop(key: jax.Array, strength: float, window: Window) -> Window:
    """Random sized crop that removes up to this share of the area, and stretches by up to 4/3."""
    area_key, aspect_key, invert_key, place_key = jax.random.split(key, 4)
    attempts = (_CROP_ATTEMPTS,)
    area = window.extent.prod() * jax.random.uniform(area_key, attempts, minval=1 - strength)
    aspect = jax.random.uniform(aspect_key, attempts, minval=3 / 4, maxval=4 / 3)
    aspect = jnp.where(jax.random.bernoulli(invert_key, shape=attempts), 1 / aspect, aspect)
    aspect *= window.aspect
    sizes = jnp.sqrt(jnp.stack([area / aspect, area * aspect], axis=1))
    fits = jnp.all(sizes <= window.extent[None], axis=1)
    # Where no attempt fits, take the largest centred window of prediction's shape.
    shape = jnp.array([1, window.aspect])
    size = jnp.where(fits.any(), sizes[fits.argmax()], shape * (window.extent / shape).min())
    start = (window.extent - size) * jnp.where(fits.any(), jax.random.uniform(place_key, (2,)), 0.5)
    return window._replace(start=start, stop=start + size)


def horizontal_flip(key: jax.Array, strength: float, window: Window) -> Window:
    """Chance of mirroring left to right."""
    return _mirrored(window, jax.random.bernoulli(key, strength) & jnp.array([False, True]))


def vertical_flip(key: jax.Array, strength: float, window: Window) -> Window:
    """Chance of mirroring top to bottom."""
    return _mirrored(window, jax.random.bernoulli(key, strength) & jnp.array([True, False]))


def rotation(key: jax.Array, strength: float, window: Window) -> Window:
    """Turns by up to this many degrees either way."""
    angle = jnp.deg2rad(jax.random.uniform(key, minval=-strength, maxval=strength))
    return window._replace(angle=angle if window.angle is None else window.angle + angle)


def transpose(key: jax.Array, strength: float, window: Window) -> Window:
    """Chance of swapping rows and columns; with both flips, this gives quarter turns."""
    transposed = jax.random.bernoulli(key, strength)
    # The window turns too, as in a rotation. Otherwise it would squash the photo's other axis.
    half = (window.stop - window.start) / 2 * jnp.array([window.aspect, 1 / window.aspect])
    half *= jnp.minimum(window.extent / 2 / jnp.abs(half), 1).min()  # It stays within the photo.
    centre = jnp.clip((window.start + window.stop) / 2, abs(half), window.extent - abs(half))
    turns = transposed & (window.aspect != 1)
    return window._replace(
        start=jnp.where(turns, centre - half, window.start),
        stop=jnp.where(turns, centre + half, window.stop),
        transposed=transposed,
    )


def around_photo(window: Window) -> Window:
    """Grown about its centre until it holds the whole photo."""
    centre, half = (window.start + window.stop) / 2, (window.stop - window.start) / 2
    corners = jnp.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * window.extent[None] - centre[None]
    reach = jnp.abs(jnp.sum(corners[:, :, None] * window.turn()[None], axis=1)).max(axis=0)
    half *= jnp.maximum(reach / jnp.abs(half), 1).max()
    return window._replace(start=centre - half, stop=centre + half)


def _mirrored(window: Window, axes: jax.Array) -> Window:
    start, stop = window.start, window.stop
    return window._replace(start=jnp.where(axes, stop, start), stop=jnp.where(axes, start, stop))
