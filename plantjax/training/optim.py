"""Optimizers and learning-rate schedules."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import optax

from plantjax.config.schema import Optim
from plantjax.training.initial_weights import HEAD

# The defaults of PyTorch's OneCycleLR.
_WARMUP_FRACTION = 0.3
_INITIAL_RATE_FRACTION = 0.04
_AVERAGING_WARMUP = 9  # Until the decay is reached, the average spans about a tenth of the steps.


def optimizer(
    learning_rate: jax.Array, weight_decay: jax.Array, settings: Optim, accumulation_steps: int = 1
) -> optax.GradientTransformation:
    """Takes rate and decay as traced values, so that changing them needs no new compilation."""
    # Unused options add no wrapper, since the nesting gives the state its names in checkpoints.
    update = _update_rule(learning_rate, weight_decay, settings)
    if settings.clip_norm:
        update = optax.chain(optax.clip_by_global_norm(settings.clip_norm), update)
    if accumulation_steps > 1:
        update = optax.MultiSteps(update, accumulation_steps).gradient_transformation()
    return update


def _update_rule(
    learning_rate: jax.Array, weight_decay: jax.Array, settings: Optim
) -> optax.GradientTransformation:
    name, momentum = settings.name, settings.momentum
    decay = optax.add_decayed_weights(weight_decay, mask=_decay_mask)
    if name == "sgd":
        return optax.chain(decay, optax.sgd(learning_rate, momentum, settings.nesterov))
    adam, descend = optax.scale_by_adam(momentum), optax.scale_by_learning_rate(learning_rate)
    if name == "muon":
        labels = functools.partial(_by_optimizer, dense=settings.muon_dense)
        adam = optax.partition({"muon": _muon(momentum), "adam": adam}, labels)
    return optax.chain(*((decay, adam) if name == "adam" else (adam, decay)), descend)


def _muon(momentum: float) -> optax.GradientTransformation:
    """Orthogonalised momentum for kernels [..., outputs], scaled to the size of Adam's steps."""

    def axes(kernel: jax.Array) -> optax.contrib.MuonDimensionNumbers:
        *inputs, outputs = range(kernel.ndim)
        return optax.contrib.MuonDimensionNumbers(tuple(inputs), outputs)

    def scaled(step: jax.Array, _: object) -> jax.Array:
        return step * 0.2 * math.sqrt(max(step.size // step.shape[-1], step.shape[-1]))

    return optax.chain(
        optax.contrib.scale_by_muon(
            beta=momentum, weight_dimension_numbers=functools.partial(jax.tree.map, axes)
        ),
        optax.stateless_with_tree_map(scaled),
    )


def _by_optimizer(params: Mapping[str, jax.Array], *, dense: bool) -> dict[str, str]:
    def takes_muon(name: str, param: jax.Array) -> bool:
        return param.ndim == 4 or (dense and is_hidden_dense(name, param))

    return {name: "muon" if takes_muon(name, p) else "adam" for name, p in params.items()}


def is_hidden_dense(name: str, param: jax.Array) -> bool:
    is_output = name.startswith(HEAD) and not name.startswith(f"{HEAD}hidden.")
    return param.ndim == 2 and name.endswith(".kernel") and not is_output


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


@dataclasses.dataclass(frozen=True)
class Averaging:
    """An exponential moving average of the weights, with `decay` for each update."""

    decay: float
    steps_per_update: int = 1
    first_step: int = 0  # Where gradient steps begin.

    def __call__[Tree](self, average: Tree, weights: Tree, step: jax.Array) -> Tree:
        """The average after `step`, counted from 0."""
        steps = step - self.first_step
        # The decay starts at 0, so that a short run's average does not hold its initial weights.
        decay = jnp.minimum(self._decay_per_step, steps / (steps + _AVERAGING_WARMUP))
        return optax.incremental_update(weights, average, 1 - decay)

    def is_capped(self, steps: int) -> bool:
        """Whether a run of that many gradient steps ends before the decay is reached."""
        return self._decay_per_step * (steps - 1 + _AVERAGING_WARMUP) > steps - 1

    @property
    def _decay_per_step(self) -> float:
        return float(self.decay ** (1 / self.steps_per_update))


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
