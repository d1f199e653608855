"""The first epoch with `train.solve_head`: one pass of the backbone, and a head in closed form."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from plantjax.config import build
from plantjax.data.dataset import Dataset
from plantjax.models.layers import EPSILON, MOMENTS
from plantjax.tasks import metrics
from plantjax.tasks.capabilities import SolvesHead
from plantjax.tasks.discriminant import Examples
from plantjax.tasks.metrics import Metrics
from plantjax.training.feature_cache import FeatureCache
from plantjax.training.initial_weights import HEAD
from plantjax.training.plan import Plan


class Solved(NamedTuple):
    head: dict[str, np.ndarray]  # By the network's names.
    train: Metrics
    val: Metrics


def solve(plan: Plan, data: Dataset) -> Solved:
    features, task = FeatureCache(plan, plan.pretrained).of_splits(data), plan.task
    train, val = features["train"][plan.train_rows], features["val"]
    mean, variance = train.mean(axis=0), train.var(axis=0)
    # A feature that hardly varies in training must not weigh heavily when it does later.
    variance += 0.01 * np.median(variance)
    examples = []
    for samples, inputs in ((data.samples_in("train"), train), (data.array_samples("val"), val)):
        targets = np.array(list(data.target.read(data.labelled(samples, task.classes))))
        examples.append(Examples((inputs - mean) / np.sqrt(variance + EPSILON), targets))
    is_maximum = np.arange(len(mean)) % MOMENTS == MOMENTS - 1
    assert isinstance(task, SolvesHead)
    options = build.loss_options(plan.config)
    kernel, bias = task.solve_head(examples[0], examples[1], is_maximum, options)
    arrays = {"kernel": kernel, "bias": bias, "norm.mean": mean, "norm.var": variance}
    head = {HEAD + name: array for name, array in arrays.items()}
    if jax.process_count() > 1:  # Replicas must start alike, to the bit.
        head = jax.device_get(multihost_utils.broadcast_one_to_all(head))
    sums = jax.jit(functools.partial(metrics.batch_sums, task))
    train_scores, val_scores = (
        metrics.compute(
            task, sums(inputs @ kernel + bias, targets, np.ones(len(inputs), np.float32))
        )
        for inputs, targets in examples
    )
    return Solved(head, train_scores, val_scores)
