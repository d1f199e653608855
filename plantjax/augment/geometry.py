"""Geometric augmentations. Each changes the `Window` of the photo that the model sees."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_CROP_ATTEMPTS = 10


class Window(NamedTuple):
    """The region of a photo that fills the model's input. Points are (y, x), float32 [2]."""

    start: jax.Array
    stop: jax.Array  # Less than `start` along a mirrored axis.
    extent: jax.Array  # The whole photo's height and width.
    angle: jax.Array | None = None  # Rotation about the centre, in radians: float32 [].
    transposed: jax.Array | None = None  # Whether rows and columns are then swapped: bool [].
    # Width over height of the window in prediction: the photo's if it is squashed, or else 1.
    aspect: jax.Array | float = 1.0

    def turn(self) -> jax.Array:
        """Returns the rotation matrix from window axes to photo axes: float32 [2, 2]."""
        angle = 0.0 if self.angle is None else self.angle
        return jnp.array([[jnp.cos(angle), jnp.sin(angle)], [-jnp.sin(angle), jnp.cos(angle)]])

    def project(self, point: jax.Array) -> jax.Array:
        """Maps a point (y, x) in photo pixels to the view, whose sides run from 0 to 1."""
        offset = jnp.sum(self.turn() * (point - (self.start + self.stop) / 2)[:, None], axis=0)
        position = 0.5 + offset / (self.stop - self.start)
        if self.transposed is None:
            return position
        return jnp.where(self.transposed, position[::-1], position)


def crop(key: jax.Array, strength: float, window: Window) -> Window:
    """Random resized crop: the largest fraction of the photo's area that it may remove.

    The aspect ratio also changes, by a factor of up to 4/3.
    """
    area_key, aspect_key, invert_key, offset_key = jax.random.split(key, 4)
    attempts = (_CROP_ATTEMPTS,)
    area = window.extent.prod() * jax.random.uniform(area_key, attempts, minval=1 - strength)
    aspect = jax.random.uniform(aspect_key, attempts, minval=3 / 4, maxval=4 / 3)
    aspect = jnp.where(jax.random.bernoulli(invert_key, shape=attempts), 1 / aspect, aspect)
    aspect *= window.aspect
    sizes = jnp.sqrt(jnp.stack([area / aspect, area * aspect], axis=1))
    fits = jnp.all(sizes <= window.extent[None], axis=1)
    # If no attempt fits, take the largest centred window with the aspect ratio of prediction.
    shape = jnp.array([1, window.aspect])
    size = jnp.where(fits.any(), sizes[fits.argmax()], shape * (window.extent / shape).min())
    margin = window.extent - size
    start = margin * jnp.where(fits.any(), jax.random.uniform(offset_key, (2,)), 0.5)
    return window._replace(start=start, stop=start + size)


def horizontal_flip(key: jax.Array, strength: float, window: Window) -> Window:
    """Probability of a horizontal (left to right) flip."""
    return _flip(window, jax.random.bernoulli(key, strength) & jnp.array([False, True]))


def vertical_flip(key: jax.Array, strength: float, window: Window) -> Window:
    """Probability of a vertical (top to bottom) flip."""
    return _flip(window, jax.random.bernoulli(key, strength) & jnp.array([True, False]))


def rotation(key: jax.Array, strength: float, window: Window) -> Window:
    """Random rotation by up to this many degrees in either direction."""
    angle = jnp.deg2rad(jax.random.uniform(key, minval=-strength, maxval=strength))
    return window._replace(angle=angle if window.angle is None else window.angle + angle)


def transpose(key: jax.Array, strength: float, window: Window) -> Window:
    """Probability of swapping rows and columns. With both flips, it gives 90-degree rotations."""
    transposed = jax.random.bernoulli(key, strength)
    # A non-square window is rotated too, or else the photo's other axis would be squashed.
    half = (window.stop - window.start) / 2 * jnp.array([window.aspect, 1 / window.aspect])
    half *= jnp.minimum(window.extent / 2 / jnp.abs(half), 1).min()  # Shrink to fit the photo.
    centre = jnp.clip((window.start + window.stop) / 2, abs(half), window.extent - abs(half))
    reshapes = transposed & (window.aspect != 1)
    return window._replace(
        start=jnp.where(reshapes, centre - half, window.start),
        stop=jnp.where(reshapes, centre + half, window.stop),
        transposed=transposed,
    )


def enclose_photo(window: Window) -> Window:
    """Enlarges the window about its centre until it contains the whole photo."""
    centre, half = (window.start + window.stop) / 2, (window.stop - window.start) / 2
    corners = jnp.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * window.extent[None] - centre[None]
    needed = jnp.abs(jnp.sum(corners[:, :, None] * window.turn()[None], axis=1)).max(axis=0)
    half *= jnp.maximum(needed / jnp.abs(half), 1).max()
    return window._replace(start=centre - half, stop=centre + half)


def _flip(window: Window, axes: jax.Array) -> Window:
    start, stop = window.start, window.stop
    return window._replace(start=jnp.where(axes, stop, start), stop=jnp.where(axes, start, stop))
