"""Initial weights, drawn by NumPy. XLA would take seconds to compile a generator for each layer."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx


def variance_scaling(
    scale: float,
    mode: Literal["fan_in", "fan_out", "fan_avg"],
    distribution: Literal["normal", "uniform"],
) -> nnx.Initializer:
    """Flax's initializer of this name, for kernels [..., inputs, outputs]."""

    def draw(key: jax.Array, shape: Sequence[int], dtype: Any = jnp.float32, **_: Any) -> jax.Array:
        if isinstance(key, jax.core.Tracer):  # As in a layer that is built under `vmap`.
            return nnx.initializers.variance_scaling(scale, mode, distribution)(key, shape, dtype)
        fan_in, fan_out = (math.prod(shape[:-2]) * channels for channels in shape[-2:])
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode]
        rng = np.random.default_rng(jax.random.key_data(key).tolist())
        if distribution == "normal":
            values = rng.standard_normal(shape, np.float32)
        else:
            values = rng.random(shape, np.float32)
            values -= 0.5
        values *= math.sqrt(scale / fan * (1 if distribution == "normal" else 12))
        return jax.device_put(values.astype(dtype, copy=False))

    return draw


def icnr(init: nnx.Initializer) -> nnx.Initializer:
    """ICNR initialisation: the four sub-pixels start equal, to avoid checkerboard artefacts."""
    return lambda key, shape, *_: jnp.tile(init(key, (*shape[:-1], shape[-1] // 4)), 4)
