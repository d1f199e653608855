"""The training and validation steps, each one compiled program over the mesh."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.dynamic_scale import DynamicScale
from jax.typing import ArrayLike

from plantjax.augment import Augmenter
from plantjax.augment.preprocessing import append_mask_channel
from plantjax.augment.resampling import resample_mask
from plantjax.core.devices import Devices
from plantjax.core.errors import UserError
from plantjax.data.targets import Target
from plantjax.models.kernels import CPU_KERNELS
from plantjax.models.network import Network, Weights
from plantjax.tasks import metrics
from plantjax.tasks.losses import Loss
from plantjax.tasks.metrics import Sums
from plantjax.tasks.task import Task
from plantjax.training.feed import Batch, gather
from plantjax.training.optim import Averaging, Schedule

_INIT, _AUGMENT, _DROPOUT, _MIX = range(4)  # Independent random streams of one seed.


class State(NamedTuple):
    step: jax.Array
    weights: Weights
    optimizer: optax.OptState
    sums: Sums  # Over the epoch so far.
    loss_scale: DynamicScale | None  # Only in float16, where small gradients would round to 0.
    average: dict[str, jax.Array]  # With `train.ema_decay`, of float32 weights that can change.

    @property
    def scored_weights(self) -> Weights:
        """Those that are validated and kept."""
        return self.weights.replaced(self.average)


class Hyperparameters(NamedTuple):
    """Passed as values, so that runs which differ only in these share one compiled program."""

    seed: Any  # uint32 []
    learning_rate: Any  # float32 []
    weight_decay: Any  # float32 []


def _key(seed: ArrayLike, stream: int, step: jax.Array | int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), step)


def model_inputs(
    augmenter: Augmenter, target: Target, batch: Batch, seed: jax.Array, step: jax.Array
) -> Batch:
    """A training batch as `inputs` and `targets`, alike on the host and in the step."""
    if "extents" not in batch:
        return {"inputs": _unaugmented(augmenter, batch), "targets": batch["targets"]}
    key, size = _key(seed, _AUGMENT, step), augmenter.size
    inputs, windows = augmenter(key, batch["positions"], batch["images"], batch["extents"])
    if "input_masks" in batch:
        input_masks = jax.vmap(functools.partial(resample_mask, size=size))(
            batch["input_masks"], windows
        )
        inputs = append_mask_channel(inputs, input_masks)
    targets = jax.vmap(functools.partial(target.transform, size=size))(batch["targets"], windows)
    return {"inputs": inputs, "targets": targets}


def _unaugmented(augmenter: Augmenter, batch: Batch) -> jax.Array:
    """Normalises views at the model's size. Cached features and augmented inputs pass as is."""
    if "inputs" in batch:
        return batch["inputs"]
    return append_mask_channel(
        augmenter.preprocessing.normalise(batch["images"]), batch.get("input_masks")
    )


def host_augmentation(
    augmenter: Augmenter, target: Target, seed: int
) -> Callable[[int, Batch], Batch]:
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise UserError("data.augment_on=host needs the CPU: add cpu to JAX_PLATFORMS.") from error
    augment = jax.jit(
        functools.partial(model_inputs, augmenter, target),
        compiler_options=dict(CPU_KERNELS.compiler_options),
    )
    return lambda step, batch: augment(
        *jax.device_put((batch, np.uint32(seed), np.int32(step)), cpu)
    )


@dataclasses.dataclass(frozen=True)
class Steps:
    """Pure functions. Resident data is an argument, since a closure would compile it in."""

    network: Network
    task: Task
    target: Target
    loss: Loss
    augmenter: Augmenter
    optimizer: Callable[[jax.Array, jax.Array], optax.GradientTransformation]
    schedule: Schedule
    averaging: Averaging
    devices: Devices

    def initial_weights(self, seed: int) -> Weights:
        return self.network.init(_key(np.uint32(seed), _INIT, 0))

    def init(self, hyperparameters: Hyperparameters, weights: Weights, sums: Sums) -> State:
        """The state before the first step."""
        optimizer = self.optimizer(hyperparameters.learning_rate, hyperparameters.weight_decay)
        moments = optimizer.init(self.network.trainable_params(weights))
        # Its Python scalars would be weakly typed, unlike those that a checkpoint restores.
        scale = jax.tree.map(np.asarray, DynamicScale())
        is_float16 = self.network.dtype == jnp.float16
        average = {
            name: array
            for name, array in weights.by_name().items()
            if self.averaging.decay
            and array.dtype == jnp.float32
            and name not in self.network.frozen
        }
        step = jnp.zeros((), jnp.int32)
        return State(step, weights, moments, sums, scale if is_float16 else None, average)

    def inputs(self, resident: Batch, batch: Batch, seed: jax.Array, step: jax.Array) -> Batch:
        """What the model is trained on at `step`."""
        return model_inputs(self.augmenter, self.target, self._gather(resident, batch), seed, step)

    def train(
        self, state: State, hyperparameters: Hyperparameters, resident: Batch, batch: Batch
    ) -> tuple[State, jax.Array]:
        """The next state, and the batch's mean loss."""
        batch = self.inputs(resident, batch, hyperparameters.seed, state.step)
        inputs, parts = self._mixed(batch, _key(hyperparameters.seed, _MIX, state.step))

        def loss_of(params: dict[str, jax.Array]) -> tuple[jax.Array, tuple[Weights, Sums]]:
            outputs, weights = self.network.train(
                state.weights.replaced(params),
                inputs,
                _key(hyperparameters.seed, _DROPOUT, state.step),
            )
            losses = sum(share * self.loss(outputs, targets) for targets, share in parts)
            sums = (metrics.batch_sums(self.task, outputs, *part) for part in parts)
            return jnp.mean(losses), (weights, optax.tree.add(state.sums, *sums))

        params = self.network.trainable_params(state.weights)  # Frozen layers get no gradient.
        if scale := state.loss_scale:
            scale, is_finite, found, gradients = scale.value_and_grad(loss_of, has_aux=True)(params)
        else:
            found, gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
        loss, (weights, sums) = found
        rate = hyperparameters.learning_rate * self.schedule(state.step)
        updates, optimizer = self.optimizer(rate, hyperparameters.weight_decay).update(
            gradients, state.optimizer, params
        )
        weights = weights.replaced(optax.apply_updates(params, updates))
        if scale:  # A step whose gradients overflow only lowers the scale.
            weights, optimizer = optax.tree.where(
                is_finite, (weights, optimizer), (state.weights, state.optimizer)
            )
        averaged = {name: x for name, x in weights.by_name().items() if name in state.average}
        average = self.averaging(state.average, averaged, state.step)
        return State(state.step + 1, weights, optimizer, sums, scale, average), loss

    def _mixed(self, batch: Batch, key: jax.Array) -> tuple[jax.Array, list[tuple[Any, jax.Array]]]:
        """The inputs after any mixup or CutMix, and their targets, each with its share [B]."""
        inputs, targets = batch["inputs"], batch["targets"]
        if not self.augmenter.mixes:
            return inputs, [(targets, jnp.ones(len(inputs)))]
        # Batches are shuffled, so a neighbouring row is a random photo.
        inputs, share = self.augmenter.mix(key, inputs, jnp.roll(inputs, 1, axis=0))
        return inputs, [(targets, 1 - share), (jnp.roll(targets, 1, axis=0), share)]

    def validate(self, sums: Sums, weights: Weights, resident: Batch, batch: Batch) -> Sums:
        return jax.tree.map(jnp.add, sums, self.score(weights, self._gather(resident, batch)))

    def score(self, weights: Weights, batch: Batch) -> Sums:
        outputs = self.network.infer(weights, _unaugmented(self.augmenter, batch))
        check_outputs(self.task, outputs.shape[1:], self.augmenter.preprocessing.image_size)
        return metrics.batch_sums(self.task, outputs, batch["targets"], batch["weight"])

    def _gather(self, resident: Batch, batch: Batch) -> Batch:
        return jax.lax.with_sharding_constraint(gather(resident, batch), self.devices.sharded)


def check_outputs(task: Task, shape: tuple[int, ...], image_size: int) -> None:
    """`shape` is that of the model's output for one photo."""
    if shape == (needed := task.output_shape(image_size)):
        return
    if len(shape) < len(needed):
        raise UserError(
            "This task needs an output for each pixel. Set model.name to unet, unet_resnet18 or "
            "segnet."
        )
    if shape[:2] == (image_size, image_size) and len(needed) == 1:
        raise UserError(
            "The model gives an output per pixel. Set task=segment, or change model.name."
        )
    raise UserError(
        f"For each photo the model returns {list(shape)}, but the task needs {list(needed)}."
    )
