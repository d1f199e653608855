"""Scores a model on labelled photos."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from plantjax import uncertainty
from plantjax.data import decode, leaks, ties
from plantjax.data.index import AS_GIVEN, PARTS, Sample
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
    clean: "Scored | None" = None  # Without the photos that leak, if some do and enough are left.

    @classmethod
    def of(cls, task: Task, samples: Sequence[Sample], judged: Sequence[Judged]) -> "Scored":
        clean, kept = None, leaks.headline(samples)
        if len(kept) < len(samples):
            clean = cls.of(
                task, kept, [j for s, j in zip(samples, judged, strict=True) if not s.leak]
            )
        return cls(samples, judged, task.final_metrics(judged), clean)

    @property
    def headline(self) -> "Scored":
        return self.clean or self

    @property
    def leaks(self) -> bool:
        return any(sample.leak for sample in self.samples)

    @property
    def reported_metrics(self) -> Metrics:
        """The headline's. If those leak, their names say so."""
        ending = AS_GIVEN * self.headline.leaks
        return {name + ending: value for name, value in self.headline.metrics.items()}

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


def resampled(task: Task, rows: Rows, groups: np.ndarray) -> dict[str, Score]:
    """By metric, from rows of predictions.csv and their groups: int [N]."""
    return uncertainty.scores(task.row_shares(rows), groups, task.metric_arrays)


def results(task: Task, scored: Mapping[str, Scored]) -> dict[str, Any]:
    """For result.json, from the scores by split."""
    parts = {}
    for name, part in scored.items():
        if not part.headline.leaks:
            parts[name] = part.headline
        if part.leaks:
            parts[name + AS_GIVEN] = part
    return {name: part.metrics for name, part in parts.items()} | {
        "images": {name: len(part.samples) for name, part in parts.items()},
        "intervals": {name: part.intervals(task) for name, part in parts.items()},
        "subsets": {name: part.by_subset(task) for name, part in parts.items()},
        "remarks": {name: task.remarks(part.judged) for name, part in parts.items()},
    }


def title(split: str, *, is_leaking: bool) -> str:
    return f"{split} as given (leaking)" if is_leaking else split


def headlines(result: Mapping[str, Any]) -> Iterator[tuple[str, int, dict[str, Estimate]]]:
    """From `results`: for each line of scores its title, its images and its metrics."""
    for name, key in _keys(result):
        intervals = result["intervals"][key]
        estimates = {
            metric: Estimate(value, intervals[metric] and tuple(intervals[metric]))
            for metric, value in result[key].items()
        }
        yield name, result["images"][key], estimates


def remarks(result: Mapping[str, Any]) -> Iterator[str]:
    """From `results`: a sentence for each split of which the task has counted something."""
    for name, key in _keys(result):
        counts = result.get("remarks", {}).get(key, {})
        if any(counts.values()):
            told = (f"{count:,} {what.replace('_', ' ')}" for what, count in counts.items())
            yield f"Of {result['images'][key]:,} images in {name}: {', '.join(told)}."


def main_score(
    result: Mapping[str, Any], splits: Sequence[str] = ("test", "val")
) -> tuple[str, Metrics, bool]:
    """Of the first of `splits` that has a score: its name, its metrics and whether they leak."""
    keys = ((split, split + ending) for split in splits for ending in ("", AS_GIVEN))
    return next((split, result[key], key != split) for split, key in keys if result.get(key))


def _keys(result: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The title and key of each score."""
    for split, ending in itertools.product(PARTS, ("", AS_GIVEN)):
        if result["images"].get(split + ending):
            yield title(split, is_leaking=bool(ending)), split + ending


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
    return Scored.of(task, samples, judged)
