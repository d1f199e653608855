"""Augmentations that cover an image, or a part of it, with a colour or with another image."""

import math

import jax
import jax.numpy as jnp

# The defaults of torchvision's RandomErasing.
_ERASED_AREA = 0.02, 0.33
_ERASED_ASPECT = 3.3


def erasing(key: jax.Array, strength: float, image: jax.Array) -> jax.Array:
    """Random erasing: the probability of painting 2% to 33% of an image in its mean colour."""
    chance, area, aspect, *place = jax.random.uniform(key, (5,))
    area = _ERASED_AREA[0] + area * (_ERASED_AREA[1] - _ERASED_AREA[0])
    # Only as elongated as still fits in the image.
    log_aspect = (2 * aspect - 1) * jnp.minimum(math.log(_ERASED_ASPECT), -jnp.log(area))
    sides = jnp.sqrt(area * jnp.exp(jnp.stack([log_aspect, -log_aspect])))
    is_erased = _box(jnp.stack(place) * (1 - sides), sides, len(image)) & (chance < strength)
    colour = image.mean(axis=(0, 1), keepdims=True)
    is_erased, colour = jax.lax.optimization_barrier((is_erased, colour))
    return jax.lax.optimization_barrier(jnp.where(is_erased[..., None], colour, image))


def mixup(key: jax.Array, strength: float, size: int) -> jax.Array:
    """Mixup's alpha: blends two images, and their labels, by a share from Beta(alpha, alpha)."""
    return jnp.full((size, size), jax.random.beta(key, strength, strength))


def cutmix(key: jax.Array, strength: float, size: int) -> jax.Array:
    """CutMix's alpha: pastes in a square of another image, with an area from Beta(alpha, alpha).

    As in Yun et al. 2019, the square is centred anywhere, and cut off at the image's edges.
    """
    area_key, place_key = jax.random.split(key)
    sides = jnp.full(2, jnp.sqrt(jax.random.beta(area_key, strength, strength)))
    start = jax.random.uniform(place_key, (2,)) - sides / 2
    return _box(start, sides, size).astype(jnp.float32)


def _box(start: jax.Array, sides: jax.Array, size: int) -> jax.Array:
    """A box as bool [S, S]. Its corner and sides, each [2], are fractions of the image."""
    offsets = (jnp.arange(size)[None] + 0.5) / size - start[:, None]
    rows, columns = (offsets >= 0) & (offsets < sides[:, None])
    return rows[:, None] & columns[None]
