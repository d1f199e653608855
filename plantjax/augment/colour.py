"""Colour augmentations. They are affine in RGB, so they compose into one matrix.

Each maps a key, a strength and the image's mean colour [3] to a homogeneous matrix [4, 4].
Without clamping, brightness, contrast and saturation commute, so their order need not be random.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

Jitter = Callable[[jax.Array], jax.Array]  # An augmentation with its key and strength bound.

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# Principal components of ImageNet's colours; rows are R, G and B.
EIGENVALUES = np.array([0.2175, 0.0188, 0.0045], np.float32)
EIGENVECTORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]],
    np.float32,
)


def brightness(key: jax.Array, strength: float, mean: jax.Array) -> jax.Array:
    """Brightness jitter: scales brightness by a random factor within this much of 1."""
    return _affine(_random_factor(key, strength) * jnp.eye(3))


def contrast(key: jax.Array, strength: float, mean: jax.Array) -> jax.Array:
    """Contrast jitter: scales contrast by a random factor within this much of 1."""
    factor = _random_factor(key, strength)
    return _affine(factor * jnp.eye(3), (1 - factor) * jnp.sum(LUMA_WEIGHTS * mean))


def saturation(key: jax.Array, strength: float, mean: jax.Array) -> jax.Array:
    """Saturation jitter: scales saturation by a random factor within this much of 1."""
    factor = _random_factor(key, strength)
    return _affine(factor * jnp.eye(3) + (1 - factor) * LUMA_WEIGHTS[None])


def lighting(key: jax.Array, strength: float, mean: jax.Array) -> jax.Array:
    """PCA lighting noise, as in AlexNet: the standard deviation of the random colour shift."""
    alpha = strength * jax.random.normal(key, (3,))
    return _affine(jnp.eye(3), matmul(EIGENVECTORS, alpha * EIGENVALUES))


def compose(jitters: Sequence[Jitter], image: jax.Array) -> jax.Array:
    """Returns one matrix [4, 4] that applies `jitters` in turn to an image [S, S, 3]."""
    mean, matrix = jnp.append(mean_colour(image), 1), jnp.eye(4)
    for jitter in jitters:
        matrix = matmul(jitter(matmul(matrix, mean)[:3]), matrix)
    return matrix


def apply_clamped(jitters: Sequence[Jitter], order: jax.Array, image: jax.Array) -> jax.Array:
    """Applies `jitters` to an image [S, S, 3] in `order`, clamping to [0, 1] after each."""
    for position in order:
        mean = mean_colour(image)
        matrix = jnp.stack([jitter(mean) for jitter in jitters])[position]
        image = jax.lax.optimization_barrier(recolour(image, matrix[:3]).clip(0, 1))
    return image


def matmul(matrix: jax.Array | np.ndarray, other: jax.Array) -> jax.Array:
    """Multiplies small matrices in full float32. A GPU would otherwise use TF32's 10 bits."""
    return jnp.matmul(matrix, other, precision="highest")


def mean_colour(image: jax.Array) -> jax.Array:
    """float32 [S, S, 3] -> float32 [3]."""
    # Average whole rows first, since a reduction over 3-channel pixels does not vectorise.
    columns = jax.lax.optimization_barrier(image.reshape(len(image), -1).mean(axis=0))
    return columns.reshape(-1, 3).mean(axis=0)


def recolour(image: jax.Array, matrix: jax.Array) -> jax.Array:
    """Applies an affine colour matrix [3, 4] to an image, float32 [S, S, 3]."""
    # XLA fuses this explicit sum with neighbouring operations, but would not fuse a matmul.
    columns = matrix.T[:, None, None]
    return sum((image[..., i : i + 1] * columns[i] for i in range(3)), start=columns[3])


def _random_factor(key: jax.Array, strength: float) -> jax.Array:
    return jax.random.uniform(key, minval=1 - strength, maxval=1 + strength)


def _affine(linear: jax.Array, offset: jax.Array | float = 0.0) -> jax.Array:
    return jnp.eye(4).at[:3, :3].set(linear).at[:3, 3].set(offset)
