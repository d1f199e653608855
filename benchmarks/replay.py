"""plantjax's training step from given weights and batches, saved so that PyTorch can repeat it."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from flax import nnx

import peer_call
from plantjax.core.naming import naturally_sorted
from plantjax.models import alexnet
from plantjax.models.network import Weights
from plantjax.training.feed import Batch
from plantjax.training.trainer import Trainer

# The order in which PyTorch lists a model's parts, and a layer's arrays.
_PARTS = ("stem", "stages", "dense1", "dense2", "head")
_LEAVES = ("kernel", "scale", "bias", "mean", "var")


def steps(
    trainer: Trainer, weights: Weights, batches: Iterable[Batch]
) -> Iterator[tuple[float, Weights]]:
    """With dropout off, each step's loss, and its new weights, which the next step consumes.

    A batch has `inputs`, float32 [B, S, S, 3], and `targets`, int32 [B].
    """
    devices = trainer.plan.devices
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), trainer.template)
    state = devices.replicate(state._replace(weights=weights))
    train = trainer.jit(trainer.steps.train)
    for batch in batches:
        with _without_dropout():
            state, loss = train(state, trainer.hyperparameters, {}, devices.shard(batch))
        yield float(loss), state.weights


def _without_dropout() -> contextlib.AbstractContextManager[Any]:
    """AlexNet's rate is part of the model, and no config key."""
    return mock.patch.object(nnx.Dropout, "__call__", lambda self, x: x)


def as_in_pytorch(arrays: Mapping[str, Any]) -> list[np.ndarray]:
    """An AlexNet's or a ResNet's parameters, or its statistics, in PyTorch's order and layouts."""
    layers = naturally_sorted({name.rpartition(".")[0] for name in arrays})
    layers = sorted(layers, key=lambda layer: _PARTS.index(layer.partition(".")[0]))
    names = (f"{layer}.{leaf}" for layer in layers for leaf in _LEAVES)
    return [_laid_out(name, np.asarray(arrays[name])) for name in names if name in arrays]


def _laid_out(name: str, array: np.ndarray) -> np.ndarray:
    if name == "dense1.kernel":  # PyTorch flattens channels first.
        by_channel = array.reshape(-1, alexnet.STAGES[-1].filters, array.shape[1])
        array = by_channel.swapaxes(0, 1).reshape(array.shape)
    return array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T


def save_weights(folder: Path, step: int, weights: Weights) -> None:
    """Those from before `step`."""
    arrays = *as_in_pytorch(weights.params), *as_in_pytorch(weights.statistics)
    np.savez(folder / f"weights-{step}.npz", *arrays)


def save_batches(folder: Path, batches: Iterable[Batch]) -> None:
    for step, batch in enumerate(batches):
        np.savez(folder / f"batch-{step}.npz", batch["inputs"], batch["targets"])


def in_pytorch(
    python: str, job: str, trainer: Trainer, folder: Path, **settings: Any
) -> dict[str, Any]:
    """A job of peer_losses.py, on what was saved in `folder`."""
    settings |= {
        "classes": len(trainer.plan.task.classes),
        "folder": str(folder),
        "steps": len(list(folder.glob("batch-*.npz"))),
    }
    config, log = trainer.plan.config, folder / "log"
    return peer_call.call(python, "peer_losses.py", job, config, log, **settings)
