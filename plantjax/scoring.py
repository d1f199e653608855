"""Scores a model on labelled photos."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from plantjax import uncertainty
from plantjax.data import decode, ties
from plantjax.data.index import PARTS, Sample
from plantjax.dataset import Dataset
from plantjax.errors import Diverged, UserError
from plantjax.inference import Answers
from plantjax.naming import naturally_sorted
from plantjax.tasks.task import Judged, Metrics, Rows, Task
from plantjax.uncertainty import Estimate, Score


@dataclasses.dataclass(frozen=True)
class Scored:
    samples: Sequence[Sample]
    judged: Sequence[Judged]
    metrics: Metrics

    def by_subset(self, task: Task) -> dict[str, Metrics]:
        """With each one's number of `images`. Empty unless there are several."""
        subsets: dict[str, list[Judged]] = {}
        for sample, one in zip(self.samples, self.judged, strict=True):
            subsets.setdefault(sample.subset or "other", []).append(one)
        return {
            name: {"images": len(subsets[name])} | task.final_metrics(subsets[name])
            for name in naturally_sorted(subsets)
            if len(subsets) > 1
        }

    def rows(self, task: Task) -> Iterator[dict[str, Any]]:
        for sample, one in zip(self.samples, self.judged, strict=True):
            truth = {"file": sample.file, "split": sample.split, "truth": sample.target}
            yield truth | task.scored_row(one)

    def intervals(self, task: Task) -> dict[str, tuple[float, float] | None]:
        """95%, by metric, resampled by group."""
        groups = ties.numbered([sample.ties for sample in self.samples])
        return {
            name: uncertainty.mean([score], task.metric_ranges[name]).interval
            for name, score in resampled(task, list(self.rows(task)), groups).items()
        }

    def without_leaks(self, task: Task) -> dict[str, Any] | None:
        """The `images` that do not leak, with any `metrics` and `intervals`. None if none leaks."""
        kept = [i for i, sample in enumerate(self.samples) if not sample.leak]
        if len(kept) == len(self.samples):
            return None
        if not kept:
            return {"images": 0}
        judged = [self.judged[i] for i in kept]
        rest = Scored([self.samples[i] for i in kept], judged, task.final_metrics(judged))
        return {"images": len(kept), "metrics": rest.metrics, "intervals": rest.intervals(task)}


def resampled(task: Task, rows: Rows, groups: np.ndarray) -> dict[str, Score]:
    """By metric, from rows of predictions.csv and their groups: int [N]."""
    return uncertainty.scores(task.row_shares(rows), groups, task.metric_arrays)


def results(task: Task, scored: Mapping[str, Scored]) -> dict[str, Any]:
    """For result.json, from the scores by split."""
    cleaned = {name: part.without_leaks(task) for name, part in scored.items()}
    return {name: part.metrics for name, part in scored.items()} | {
        "images": {name: len(part.samples) for name, part in scored.items()},
        "intervals": {name: part.intervals(task) for name, part in scored.items()},
        "without_leaks": {name: own for name, own in cleaned.items() if own},
        "subsets": {name: part.by_subset(task) for name, part in scored.items()},
    }


def headlines(result: Mapping[str, Any]) -> Iterator[tuple[str, int, dict[str, Estimate]]]:
    """From `results`: for each line of scores its title, its images and its metrics."""

    def estimates(metrics: Metrics, intervals: Mapping[str, Any]) -> dict[str, Estimate]:
        return {
            name: Estimate(v, intervals[name] and tuple(intervals[name]))
            for name, v in metrics.items()
        }

    for name in filter(result["images"].get, PARTS):
        yield name, result["images"][name], estimates(result[name], result["intervals"][name])
        if clean := result["without_leaks"].get(name):
            found = estimates(clean.get("metrics", {}), clean.get("intervals", {}))
            yield f"{name} without leaks", clean["images"], found


class Answering(Protocol):
    """An `Inference`, or an exported model."""

    task: Task

    def answers(self, photos: Sequence[decode.Source], split: str) -> Answers: ...


def score(inference: Answering, data: Dataset, samples: Sequence[Sample], split: str) -> Scored:
    task, photos = inference.task, data.photos_of(samples)
    # Masks are read one at a time, and judged at their own size.
    targets = (
        map(data.masks.read, photos) if data.masks else task.encode([s.target for s in samples])
    )
    answers = inference.answers([photo.path for photo in photos], split)
    judged = []
    for photo, answer, target in zip(photos, answers, targets, strict=True):
        if isinstance(answer, UserError):
            raise UserError(f"Cannot score {photo.path}: {answer}")
        if not np.isfinite(answer.output).all():
            raise Diverged(
                f"The model's output for {photo.path} is not finite. Start a new run with a lower "
                "optim.learning_rate."
            )
        judged.append(task.judge(task.at_size(answer.output, photo.size), target))
    return Scored(samples, judged, task.final_metrics(judged))
