"""The first epoch with `train.solve_head`: one pass of the backbone, and a head in closed form."""

from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from plantjax.dataset import Dataset
from plantjax.features import Features
from plantjax.models.layers import EPSILON, MOMENTS
from plantjax.origin import HEAD
from plantjax.plan import Plan
from plantjax.tasks.discriminant import Examples
from plantjax.tasks.task import Metrics


class Solved(NamedTuple):
    head: dict[str, np.ndarray]  # By the network's names.
    train: Metrics
    val: Metrics


def solve(plan: Plan, data: Dataset) -> Solved:
    features, task = Features(plan).of_splits(data), plan.task
    train, val = features["train"][plan.train_rows], features["val"]
    mean, variance = train.mean(axis=0), train.var(axis=0)
    # A feature that hardly varies in training must not weigh heavily when it does later.
    variance += 0.01 * np.median(variance)
    examples = [
        Examples((own - mean) / np.sqrt(variance + EPSILON), task.encode([s.target for s in rows]))
        for rows, own in ((data.part("train"), train), (data.stored("val"), val))
    ]
    is_peak = np.arange(len(mean)) % MOMENTS == MOMENTS - 1
    kernel, bias = task.solve_head(plan.problem, examples[0], examples[1], is_peak)
    arrays = {"kernel": kernel, "bias": bias, "norm.mean": mean, "norm.var": variance}
    head = {HEAD + name: array for name, array in arrays.items()}
    if jax.process_count() > 1:  # Replicas must start alike, to the bit.
        head = jax.device_get(multihost_utils.broadcast_one_to_all(head))
    sums = jax.jit(task.sums)
    metrics = (
        task.metrics(sums(part @ kernel + bias, own, np.ones(len(own), np.float32)))
        for part, own in examples
    )
    return Solved(head, *metrics)
