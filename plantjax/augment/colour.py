"""Augmentations that are affine in RGB, and so compose into one matrix.

Each maps a key, a strength and the image's mean colour [3] to a homogeneous matrix [4, 4].
Unclamped, brightness, contrast and saturation commute: any fixed order equals a random one.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

Change = Callable[[jax.Array], jax.Array]  # With its key and strength given.

GREY = np.array([0.299, 0.587, 0.114], np.float32)
# Principal components of ImageNet's colours; rows are R, G and B.
EIGENVALUES = np.array([0.2175, 0.0188, 0.0045], np.float32)
EIGENVECTORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]],
    np.float32,
)


def brightness(key: jax.Array, strength: float, mean: jax.Array) -> jax.Array:
    """Scales brightness by a factor within this much of 1."""
    return _affine(_factor(key, strength) * jnp.eye(3))


def contrast(key: jax.Array, strength: float, mean: jax.Array) -> jax.Array:
    """Scales contrast by a factor within this much of 1."""
    factor = _factor(key, strength)
    return _affine(factor * jnp.eye(3), (1 - factor) * jnp.sum(GREY * mean))


def saturation(key: jax.Array, strength: float, mean: jax.Array) -> jax.Array:
    """Scales saturation by a factor within this much of 1."""
    factor = _factor(key, strength)
    return _affine(factor * jnp.eye(3) + (1 - factor) * GREY[None])


def lighting(key: jax.Array, strength: float, mean: jax.Array) -> jax.Array:
    """Standard deviation of PCA lighting noise."""
    alpha = strength * jax.random.normal(key, (3,))
    return _affine(jnp.eye(3), transform(EIGENVECTORS, alpha * EIGENVALUES))


def composed(changes: Sequence[Change], image: jax.Array) -> jax.Array:
    """One matrix [4, 4] for `changes` in turn to an image [S, S, 3]."""
    mean, matrix = jnp.append(mean_colour(image), 1), jnp.eye(4)
    for change in changes:
        matrix = transform(change(transform(matrix, mean)[:3]), matrix)
    return matrix


def clamped(changes: Sequence[Change], order: jax.Array, image: jax.Array) -> jax.Array:
    """The image [S, S, 3] after `changes` in `order`, each clamped to [0, 1]."""
    for position in order:
        mean = mean_colour(image)
        matrix = jnp.stack([change(mean) for change in changes])[position]
        image = jax.lax.optimization_barrier(recolour(image, matrix[:3]).clip(0, 1))
    return image


def transform(matrix: jax.Array | np.ndarray, other: jax.Array) -> jax.Array:
    """A product of tiny matrices, which a GPU would otherwise round to 10 bits."""
    return jnp.matmul(matrix, other, precision="highest")


def mean_colour(image: jax.Array) -> jax.Array:
    """float32 [S, S, 3] -> float32 [3]."""
    # Whole rows first: a sum over pixels of 3 channels does not vectorise.
    columns = jax.lax.optimization_barrier(image.reshape(len(image), -1).mean(axis=0))
    return columns.reshape(-1, 3).mean(axis=0)


def recolour(image: jax.Array, matrix: jax.Array) -> jax.Array:
    """float32 [S, S, 3], float32 [3, 4] -> float32 [S, S, 3]."""
    # Written out, this fuses with its neighbours; a matrix product over 3 channels would not.
    columns = matrix.T[:, None, None]
    return sum((image[..., i : i + 1] * columns[i] for i in range(3)), start=columns[3])


def _factor(key: jax.Array, strength: float) -> jax.Array:
    return jax.random.uniform(key, minval=1 - strength, maxval=1 + strength)


def _affine(linear: jax.Array, offset: jax.Array | float = 0.0) -> jax.Array:
    return jnp.eye(4).at[:3, :3].set(linear).at[:3, 3].set(offset)
