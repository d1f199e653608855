"""The training and validation steps, each one compiled program over the mesh."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from plantjax.augment import Augmenter
from plantjax.devices import Devices
from plantjax.errors import UserError
from plantjax.feed import Batch, gather
from plantjax.models.kernels import FOR_CPU
from plantjax.models.network import Network, Weights
from plantjax.optim import Schedule
from plantjax.preprocessing import with_priors
from plantjax.tasks.task import Objective, Sums, Task

_INIT, _AUGMENT, _DROPOUT = range(3)  # Independent random streams of one seed.


class State(NamedTuple):
    step: jax.Array
    weights: Weights
    optimizer: optax.OptState
    sums: Sums  # Over the epoch so far.


class Knobs(NamedTuple):
    """Passed as values, so that runs which differ only in these share one compiled program."""

    seed: Any  # uint32 []
    learning_rate: Any  # float32 []
    weight_decay: Any  # float32 []


def _key(seed: jax.Array, stream: int, step: jax.Array | int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), step)


def model_inputs(augmenter: Augmenter, batch: Batch, seed: jax.Array, step: jax.Array) -> Batch:
    """A training batch as `inputs` and `targets`, alike on the host and in the step."""
    if "extents" not in batch:
        return {"inputs": _unaugmented(augmenter, batch), "targets": batch["targets"]}
    draws = _key(seed, _AUGMENT, step), batch["positions"]

    def moved(masks: Any) -> Any:
        is_mask = masks is not None and masks.ndim == 3
        return augmenter.masks(*draws, masks, batch["extents"]) if is_mask else masks

    inputs = augmenter(*draws, batch["images"], batch["extents"])
    return {
        "inputs": with_priors(inputs, moved(batch.get("priors"))),
        "targets": moved(batch["targets"]),
    }


def _unaugmented(augmenter: Augmenter, batch: Batch) -> jax.Array:
    """From views at the model's size, or from what is ready: features, or the host's work."""
    if "inputs" in batch:
        return batch["inputs"]
    return with_priors(augmenter.preprocessing.normalise(batch["images"]), batch.get("priors"))


def host_augmentation(augmenter: Augmenter, seed: int) -> Callable[[Batch, int], Batch]:
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise UserError("data.augment_on=host needs the CPU: add cpu to JAX_PLATFORMS.") from error
    augment = jax.jit(
        functools.partial(model_inputs, augmenter), compiler_options=dict(FOR_CPU.compiler_options)
    )
    return lambda batch, step: augment(
        *jax.device_put((batch, np.uint32(seed), np.int32(step)), cpu)
    )


@dataclasses.dataclass(frozen=True)
class Steps:
    """Pure functions. Resident data is an argument of each: captured, it would be compiled in."""

    network: Network
    task: Task
    objective: Objective
    augmenter: Augmenter
    optimizer: Callable[[jax.Array, jax.Array], optax.GradientTransformation]
    schedule: Schedule
    devices: Devices

    def init(self, knobs: Knobs, pretrained: Mapping[str, jax.Array], example: Batch) -> State:
        """`example` is a validation batch, from which the sums take their shapes."""
        weights = self.network.init(_key(knobs.seed, _INIT, 0)).replaced(pretrained)
        optimizer = self.optimizer(knobs.learning_rate, knobs.weight_decay)
        sums = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._score, weights, example))
        step = jnp.zeros((), jnp.int32)
        return State(step, weights, optimizer.init(self.network.trained(weights)), sums)

    def inputs(self, resident: Batch, batch: Batch, seed: jax.Array, step: jax.Array) -> Batch:
        """What the model is trained on at `step`."""
        return model_inputs(self.augmenter, self._gather(resident, batch), seed, step)

    def train(
        self, state: State, knobs: Knobs, resident: Batch, batch: Batch
    ) -> tuple[State, jax.Array]:
        """The next state, and the batch's mean loss."""
        batch = self.inputs(resident, batch, knobs.seed, state.step)

        def objective(params: dict[str, jax.Array]) -> tuple[jax.Array, tuple[Weights, Sums]]:
            outputs, weights = self.network.train(
                state.weights.replaced(params),
                batch["inputs"],
                _key(knobs.seed, _DROPOUT, state.step),
            )
            sums = self.task.sums(outputs, batch["targets"], jnp.ones(len(outputs)))
            return self.objective(outputs, batch["targets"]).mean(), (weights, sums)

        params = self.network.trained(state.weights)  # So no gradient enters a frozen layer.
        (loss, (weights, sums)), gradients = jax.value_and_grad(objective, has_aux=True)(params)
        rate = knobs.learning_rate * self.schedule(state.step)
        updates, optimizer = self.optimizer(rate, knobs.weight_decay).update(
            gradients, state.optimizer, params
        )
        weights = weights.replaced(optax.apply_updates(params, updates))
        return State(
            state.step + 1, weights, optimizer, jax.tree.map(jnp.add, state.sums, sums)
        ), loss

    def validate(self, sums: Sums, weights: Weights, resident: Batch, batch: Batch) -> Sums:
        return jax.tree.map(jnp.add, sums, self._score(weights, self._gather(resident, batch)))

    def _score(self, weights: Weights, batch: Batch) -> Sums:
        outputs = self.network.infer(weights, _unaugmented(self.augmenter, batch))
        return self.task.sums(outputs, batch["targets"], batch["weight"])

    def _gather(self, resident: Batch, batch: Batch) -> Batch:
        return jax.lax.with_sharding_constraint(gather(resident, batch), self.devices.sharded)


def jit(function: Callable[..., Any], network: Network, devices: Devices, *, donate: bool) -> Any:
    """`function` over the mesh, with replicated results. It may reuse its first argument."""
    return jax.jit(
        function,
        out_shardings=devices.replicated,
        donate_argnums=(0,) if donate else (),
        compiler_options=dict(network.kernels.compiler_options),
    )
