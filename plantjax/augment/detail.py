"""Blur and sharpening. Both take and return RGB in [0, 1], float32 [S, S, 3]."""

import math
from functools import reduce

import jax
import jax.numpy as jnp


def blur(key: jax.Array, strength: float, image: jax.Array) -> jax.Array:
    """Gaussian blur, with a random sigma of 0.5 to 1.5 times this many pixels.

    The kernel's radius is the strength rounded up, so it is 3 x 3 for strengths up to 1.
    """
    sigma, radius = strength * jax.random.uniform(key, minval=0.5, maxval=1.5), math.ceil(strength)
    return _filter(image, jax.nn.softmax(-((jnp.arange(-radius, radius + 1) / sigma) ** 2) / 2))


def sharpness(key: jax.Array, strength: float, image: jax.Array) -> jax.Array:
    """Probability of sharpening by a factor of 2, as in torchvision's RandomAdjustSharpness."""
    smooth = (_filter(image, jnp.ones(3)) + 4 * image) / 13  # Pillow's SMOOTH.
    sharp = jnp.where(jax.random.bernoulli(key, strength), (2 * image - smooth).clip(0, 1), image)
    return jax.lax.optimization_barrier(sharp)


def _filter(image: jax.Array, weights: jax.Array) -> jax.Array:
    """Applies a 1-D filter along both axes of an image, with reflection padding."""
    side, radius = len(image), len(weights) // 2
    padded = jnp.pad(image, [(radius, radius), (radius, radius), (0, 0)], "reflect")
    # Flatten each row, since a loop over 3 channels does not vectorise.
    rows, weights = jax.lax.optimization_barrier((padded.reshape(len(padded), -1), weights))
    rows = reduce(jnp.add, (w * rows[i : i + side] for i, w in enumerate(weights)))
    rows = reduce(jnp.add, (w * rows[:, 3 * i : 3 * (i + side)] for i, w in enumerate(weights)))
    return jax.lax.optimization_barrier(rows).reshape(image.shape)
