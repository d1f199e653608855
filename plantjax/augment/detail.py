"""Augmentations that soften or sharpen, each of RGB in [0, 1], float32 [S, S, 3]."""

import math
from functools import reduce

import jax
import jax.numpy as jnp


def blur(key: jax.Array, strength: float, image: jax.Array) -> jax.Array:
    """Gaussian blur, with a sigma of 0.5 to 1.5 times this; up to 1, the kernel is 3 pixels."""
    sigma, reach = strength * jax.random.uniform(key, minval=0.5, maxval=1.5), math.ceil(strength)
    return _smoothed(image, jax.nn.softmax(-((jnp.arange(-reach, reach + 1) / sigma) ** 2) / 2))


def sharpness(key: jax.Array, strength: float, image: jax.Array) -> jax.Array:
    """Chance of doubling the sharpness, clamped."""
    smooth = (_smoothed(image, jnp.ones(3)) + 4 * image) / 13  # Pillow's filter.
    sharp = jnp.where(jax.random.bernoulli(key, strength), (2 * image - smooth).clip(0, 1), image)
    return jax.lax.optimization_barrier(sharp)


def _smoothed(image: jax.Array, weights: jax.Array) -> jax.Array:
    """Filtered down and across, with the edges mirrored."""
    side, reach = len(image), len(weights) // 2
    padded = jnp.pad(image, [(reach, reach), (reach, reach), (0, 0)], "reflect")
    # As whole rows, since a loop over 3 channels does not vectorise.
    rows, weights = jax.lax.optimization_barrier((padded.reshape(len(padded), -1), weights))
    rows = reduce(jnp.add, (w * rows[i : i + side] for i, w in enumerate(weights)))
    rows = reduce(jnp.add, (w * rows[:, 3 * i : 3 * (i + side)] for i, w in enumerate(weights)))
    return jax.lax.optimization_barrier(rows).reshape(image.shape)
