"""SGD with momentum, and its learning-rate schedule."""

import dataclasses

import jax
import jax.numpy as jnp
import optax


@dataclasses.dataclass(frozen=True)
class StepDecay:
    """A linear warm-up, then a drop at regular intervals."""

    steps_per_epoch: int
    warmup_epochs: float
    decay_epochs: int  # 0 for no drops.
    decay_factor: float

    def __call__(self, step: jax.Array | int) -> jax.Array:
        """The share of the full rate at `step`, counted from 0: int [] -> float32 []."""
        warmup_steps = max(self.warmup_epochs * self.steps_per_epoch, 1)
        drops = step // self.steps_per_epoch // self.decay_epochs if self.decay_epochs else 0
        return jnp.minimum((step + 1) / warmup_steps, 1) * self.decay_factor**drops


def sgd(
    learning_rate: jax.Array, weight_decay: jax.Array, *, momentum: float, nesterov: bool
) -> optax.GradientTransformation:
    """Takes rate and decay as traced values, so that changing them needs no new compilation."""
    return optax.chain(
        optax.add_decayed_weights(weight_decay, mask=_kernels),
        optax.sgd(learning_rate, momentum, nesterov),
    )


def _kernels(params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda param: param.ndim > 1, params)
