"""Scores a model on labelled photos."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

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

    def rows(self, task: Task) -> Iterator[dict[str, Any]]:
        for sample, output in zip(self.samples, self.outputs, strict=True):
            truth = {"file": sample.file, "split": sample.split, "truth": sample.target}
            yield truth | task.decode(output)


def score(inference: Inference, root: Path, samples: Sequence[Sample], split: str) -> Scored:
    task = inference.task
    targets = task.encode([sample.target for sample in samples])
    paths = [root / sample.file for sample in samples]
    collected = []
    for path, output in zip(paths, inference.outputs(paths, split), strict=True):
        if isinstance(output, UserError):
            raise UserError(f"Cannot score {path}: {output}")
        collected.append(output)
    outputs = np.stack(collected)
    sums = jax.jit(task.sums)(outputs, targets, np.ones(len(samples), np.float32))
    return Scored(samples, outputs, targets, task.metrics(sums))
