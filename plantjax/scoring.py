"""Scores a model on labelled photos."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from plantjax.activation_maps import ActivationMap
from plantjax.data.index import Sample
from plantjax.errors import UserError
from plantjax.inference import Inference
from plantjax.tasks.task import Metrics, Task


@dataclasses.dataclass(frozen=True)
class Scored:
    samples: Sequence[Sample]
    outputs: np.ndarray  # [N, ...]
    targets: np.ndarray  # [N, ...]
    metrics: Metrics
    activations: Sequence[ActivationMap | None]

    def rows(self, task: Task) -> Iterator[dict[str, Any]]:
        for sample, output in zip(self.samples, self.outputs, strict=True):
            truth = {"file": sample.file, "split": sample.split, "truth": sample.target}
            yield truth | task.decode(output)


def score(
    inference: Inference,
    root: Path,
    samples: Sequence[Sample],
    split: str,
    *,
    with_maps: bool = False,
) -> Scored:
    task = inference.task
    targets = task.encode([sample.target for sample in samples])
    paths = [root / sample.file for sample in samples]
    collected = []
    for path, answer in zip(
        paths, inference.answers(paths, split, with_maps=with_maps), strict=True
    ):
        if isinstance(answer, UserError):
            raise UserError(f"Cannot score {path}: {answer}")
        collected.append(answer)
    outputs = np.stack([answer.output for answer in collected])
    sums = jax.jit(task.sums)(outputs, targets, np.ones(len(samples), np.float32))
    return Scored(samples, outputs, targets, task.metrics(sums), [a.activations for a in collected])
