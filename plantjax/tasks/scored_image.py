"""One photo's part in a final score."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from plantjax.tasks import metrics
from plantjax.tasks.metrics import Sums

if TYPE_CHECKING:
    from plantjax.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class ScoredImage:
    sums: Sums
    row: Mapping[str, Any]  # Its cells in predictions.csv, after file, split and truth.
    output: np.ndarray  # These two are for the report's figures, and may have been reduced.
    target: np.ndarray
    # Kinds of case that are counted beside the metrics, and whether this photo is one.
    remarks: Mapping[str, bool] = dataclasses.field(default_factory=dict)


def as_in_validation(
    task: "Task", output: np.ndarray, target: np.ndarray, size: tuple[int, int]
) -> ScoredImage:
    """Scored by the task's `loss` and `metric_sums`, as a batch of one."""
    sums = _compiled_sums(task)(output[None], target[None], np.ones(1, np.float32))
    # XLA's own small buffers would hold on to megabytes of heap for each photo, so copy them.
    sums = jax.tree.map(np.array, sums)
    prediction = task.decode(output, size)
    row = {name: prediction[name] for name in task.columns}
    return ScoredImage(sums, row | {"loss": round(float(sums["loss"]), 6)}, output, target)


def total(images: Sequence[ScoredImage]) -> Sums:
    return {name: sum(np.float64(image.sums[name]) for image in images) for name in images[0].sums}


def stacked(images: Sequence[ScoredImage]) -> tuple[np.ndarray, np.ndarray]:
    """Outputs [N, ...] and targets [N, ...]."""
    return np.stack([i.output for i in images]), np.stack([i.target for i in images])


@functools.lru_cache(maxsize=4)
def _compiled_sums(task: "Task") -> Callable[..., Sums]:
    return jax.jit(functools.partial(metrics.batch_sums, task))
