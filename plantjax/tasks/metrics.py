"""Metrics are functions of sums, which merge by addition over batches, devices and groups."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from plantjax.core.intervals import NON_NEGATIVE, MetricRange

if TYPE_CHECKING:
    from plantjax.tasks.task import Task

Sums = dict[str, Any]  # Arrays by name. "images" and "loss" are added to a task's own.
Metrics = dict[str, float]
Rows = Sequence[Mapping[str, Any]]  # Of predictions.csv. A cell may be text.

HIGHER, LOWER, NEITHER = 1, -1, 0
# The sum that counts the images with a score, if some have none. Checkpoints store this name.
HAS_SCORE = "labelled"


class Metric(NamedTuple):
    compute: Callable[[Sums], np.ndarray]  # The sums may have leading axes, which it must keep.
    better: int  # HIGHER, LOWER, or NEITHER if it cannot rank models.
    # For its interval. With None it is shown for each epoch, but left out of the final scores.
    range: MetricRange | None
    # From its value and the number of photos: how much worse an int8 export may make it.
    int8_tolerance: Callable[[float, int], float] = lambda value, photos: 0.02


def mean_of(name: str) -> Callable[[Sums], np.ndarray]:
    """Computes the mean over images of one of a task's sums."""
    return lambda sums: ratio(sums[name], sums["images"])


LOSS = Metric(mean_of("loss"), LOWER, NON_NEGATIVE._replace(step=0))


def ranking(task: "Task | type[Task]") -> dict[str, int]:
    """The metrics that can rank models, the headline first, each with its sign."""
    return {name: metric.better for name, metric in task.metrics.items() if metric.better}


def range_of(task: "Task", name: str) -> MetricRange:
    """Of a metric that predictions.csv holds."""
    found = task.metrics[name].range
    assert found, f"the metric {name} needs a range"
    return found


def batch_sums(task: "Task", outputs: jax.Array, targets: jax.Array, weight: jax.Array) -> Sums:
    """Sums over a batch, in which padding rows have the `weight` [B] 0."""
    loss = task.loss(outputs, targets)
    chex.assert_equal_shape([loss, weight])
    parts = task.metric_sums(outputs, targets) | {"loss": loss, "images": jnp.ones_like(loss)}
    return {name: jax.vmap(jnp.multiply)(weight, part).sum(axis=0) for name, part in parts.items()}


def row_sums(task: "Task", rows: Rows) -> Sums:
    """Each row's part [N, ...] of the sums."""
    loss = {"loss": column(rows, "loss")} if "loss" in rows[0] else {}
    return task.row_sums(rows) | loss | {"images": np.ones(len(rows))}


def compute(task: "Task", sums: Sums) -> Metrics:
    """Every metric, as it is shown for an epoch."""
    return _floats(task.metrics, sums)


def compute_final(task: "Task", sums: Sums) -> Metrics:
    return _floats(final(task, sums), sums)


def final(task: "Task", sums: Sums) -> dict[str, Metric]:
    """The metrics of a final score, which are those that predictions.csv gives an interval."""
    ranged = {name: metric for name, metric in task.metrics.items() if metric.range}
    return {name: metric for name, metric in ranged.items() if name != "loss" or "loss" in sums}


def _floats(chosen: Mapping[str, Metric], sums: Sums) -> Metrics:
    sums = jax.tree.map(lambda total: np.asarray(total, np.float64), sums)
    return {name: float(metric.compute(sums)) for name, metric in chosen.items()}


def column(rows: Rows, name: str) -> np.ndarray:
    """float64 [N], with 0 for an empty cell."""
    return np.array([float(row[name] or 0) for row in rows])


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where `whole` is 0."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)
