"""Optimizers and learning-rate schedules."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

# The defaults of PyTorch's OneCycleLR.
_WARMUP_FRACTION = 0.3
_INITIAL_RATE_FRACTION = 0.04


def optimizer(
    learning_rate: jax.Array, weight_decay: jax.Array, *, name: str, momentum: float, nesterov: bool
) -> optax.GradientTransformation:
    """Takes rate and decay as traced values, so that changing them needs no new compilation."""
    decay = optax.add_decayed_weights(weight_decay, mask=_decay_mask)
    if name == "sgd":
        return optax.chain(decay, optax.sgd(learning_rate, momentum, nesterov))
    adam, descend = optax.scale_by_adam(momentum), optax.scale_by_learning_rate(learning_rate)
    if name == "muon":
        adam = optax.partition({"muon": _muon(momentum), "adam": adam}, _by_optimizer)
    return optax.chain(*((decay, adam) if name == "adam" else (adam, decay)), descend)


def _muon(momentum: float) -> optax.GradientTransformation:
    """Orthogonalised momentum for convolutions, scaled to the size of Adam's steps."""
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    return optax.chain(
        optax.contrib.scale_by_muon(
            beta=momentum, weight_dimension_numbers=lambda tree: jax.tree.map(lambda _: axes, tree)
        ),
        optax.stateless_with_tree_map(
            lambda step, _: step * 0.2 * math.sqrt(max(step.size // step.shape[3], step.shape[3]))
        ),
    )


def _by_optimizer(params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda param: "muon" if param.ndim == 4 else "adam", params)


def _decay_mask(params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda param: param.ndim > 1, params)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """What follows from the step alone. Drops on a plateau come on top, from `plateau_drops`."""

    name: str
    steps_per_epoch: int
    epochs: int
    warmup_epochs: float
    decay_epochs: int  # 0 for no drops.
    decay_factor: float
    first_step: int = 0  # Where gradient steps begin.

    def __call__(self, step: jax.Array | int) -> jax.Array:
        """The share of the full rate at `step`, counted from 0: int [] -> float32 []."""
        total, warmup = (n * self.steps_per_epoch for n in (self.epochs, self.warmup_epochs))
        step, total = step - self.first_step, total - self.first_step
        if self.name == "one_cycle":
            warmup = warmup or _WARMUP_FRACTION * max(total, 1)
            share = 1 - (1 - _INITIAL_RATE_FRACTION) * _half_cosine(step / warmup)
        else:
            share = jnp.minimum((step + 1) / max(warmup, 1), 1)
        if self.name in ("cosine", "one_cycle"):
            return share * _half_cosine((step - warmup) / max(total - warmup, 1))
        if self.name == "step" and self.decay_epochs:
            return share * self.decay_factor ** (step // self.steps_per_epoch // self.decay_epochs)
        return share


def _half_cosine(progress: jax.Array | float) -> jax.Array:
    """From 1 at 0 and before, to 0 at 1 and after."""
    return (1 + jnp.cos(jnp.pi * jnp.clip(progress, 0, 1))) / 2


def plateau_drops(scores: Sequence[float], patience: int) -> int:
    """How often `patience` epochs have passed without a higher score or another drop."""
    best, waited, drops = -math.inf, 0, 0
    for score in scores:
        waited = 0 if score > best else waited + 1
        best = max(best, score)
        if waited == patience:
            waited, drops = 0, drops + 1
    return drops
