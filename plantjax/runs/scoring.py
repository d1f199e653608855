"""Scores a model on labelled photos."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from plantjax.core import intervals
from plantjax.core.errors import Diverged, UserError
from plantjax.core.intervals import Score
from plantjax.core.naming import naturally_sorted
from plantjax.data.dataset import Dataset
from plantjax.data.images import decode
from plantjax.data.index import AS_GIVEN, Sample
from plantjax.data.splits import connected_components, leaks
from plantjax.runs.inference import ModelOutputs
from plantjax.tasks import metrics, scored_image
from plantjax.tasks.metrics import Metrics, Rows
from plantjax.tasks.scored_image import ScoredImage
from plantjax.tasks.task import Task


class Model(Protocol):
    """What scoring needs of a model. `Inference` and `OnnxModel` both provide it."""

    task: Task

    def outputs(self, photos: Sequence[decode.Source], split: str) -> ModelOutputs: ...


@dataclasses.dataclass(frozen=True)
class SplitScore:
    task: Task
    samples: Sequence[Sample]
    images: Sequence[ScoredImage]  # One for each sample.

    @property
    def metrics(self) -> Metrics:
        return metrics.compute_final(self.task, scored_image.total(self.images))

    @property
    def leaks(self) -> bool:
        return any(sample.leak for sample in self.samples)

    @property
    def headline(self) -> "SplitScore":
        """This score without the leaked photos, unless too few others would be left."""
        by_file = {s.file: image for s, image in zip(self.samples, self.images, strict=True)}
        samples = leaks.headline(self.samples)
        return SplitScore(self.task, samples, [by_file[sample.file] for sample in samples])

    @property
    def reported_metrics(self) -> Metrics:
        """The headline metrics. Their names end in `_as_given` if leaked photos count."""
        headline = self.headline
        suffix = AS_GIVEN if headline.leaks else ""
        return {name + suffix: value for name, value in headline.metrics.items()}

    def by_subset(self) -> dict[str, Metrics]:
        """Returns each subset's metrics and number of `images`, or {} if there is only one."""
        subsets: dict[str, list[ScoredImage]] = {}
        for sample, image in zip(self.samples, self.images, strict=True):
            subsets.setdefault(sample.subset or "other", []).append(image)
        return {
            name: {"images": len(subsets[name])}
            | metrics.compute_final(self.task, scored_image.total(subsets[name]))
            for name in naturally_sorted(subsets)
            if len(subsets) > 1
        }

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yields the rows of predictions.csv."""
        for sample, image in zip(self.samples, self.images, strict=True):
            yield {"file": sample.file, "split": sample.split, "truth": sample.target, **image.row}

    def with_calibrated_rows(self) -> "SplitScore":
        """Returns a copy whose rows are decoded again, after the task has been calibrated."""
        images = []
        for image in self.images:
            prediction = self.task.decode(image.output, (0, 0))
            row = {name: prediction.get(name, cell) for name, cell in image.row.items()}
            images.append(dataclasses.replace(image, row=row))
        return dataclasses.replace(self, images=images)

    def intervals(self) -> dict[str, tuple[float, float] | None]:
        """Returns each metric's 95% confidence interval, from a jackknife over groups."""
        groups = connected_components.linked_ids([sample.links for sample in self.samples])
        return {
            name: intervals.mean([score], metrics.range_of(self.task, name)).interval
            for name, score in jackknife(self.task, list(self.rows()), groups).items()
        }

    def remarks(self) -> dict[str, int]:
        return {name: sum(i.remarks[name] for i in self.images) for name in self.images[0].remarks}


def score(model: Model, data: Dataset, samples: Sequence[Sample], split: str) -> SplitScore:
    task, labelled = model.task, data.labelled(samples, model.task.classes)
    targets = data.target.read(labelled)
    outputs = model.outputs([photo.path for photo in labelled.photos], split)
    images = []
    for photo, result, target in zip(labelled.photos, outputs, targets, strict=True):
        if isinstance(result, UserError):
            raise UserError(f"Cannot score {photo.path}: {result}")
        if not np.isfinite(result.output).all():
            raise Diverged(
                f"The model's output for {photo.path} is not finite. Start a new run with a lower "
                "optim.learning_rate."
            )
        images.append(task.score(result.output, target, photo.size))
    return SplitScore(task, samples, images)


def jackknife(task: Task, rows: Rows, groups: np.ndarray) -> dict[str, Score]:
    """Jackknifes each metric over groups, from N rows of predictions.csv and groups int [N]."""
    parts = metrics.row_sums(task, rows)
    chosen = metrics.final(task, parts).items()
    return intervals.scores(
        parts,
        groups,
        lambda sums: {n: m.compute(sums) for n, m in chosen},
        parts.get(metrics.HAS_SCORE),
    )


def results(by_split: Mapping[str, SplitScore]) -> dict[str, Any]:
    """Returns the scores in the layout of result.json."""
    scores = {}
    for name, split in by_split.items():
        if not (headline := split.headline).leaks:
            scores[name] = headline
        if split.leaks:
            scores[name + AS_GIVEN] = split
    return {name: split.metrics for name, split in scores.items()} | {
        "images": {name: len(split.samples) for name, split in scores.items()},
        "intervals": {name: split.intervals() for name, split in scores.items()},
        "subsets": {name: split.by_subset() for name, split in scores.items()},
        "remarks": {name: split.remarks() for name, split in scores.items()},
    }
