"""Scores a model on labelled photos."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from plantjax.activation_maps import ActivationMap
from plantjax.data.index import Sample
from plantjax.dataset import Dataset
from plantjax.errors import UserError
from plantjax.inference import Inference
from plantjax.naming import naturally_sorted
from plantjax.tasks.task import Judged, Metrics, Task


@dataclasses.dataclass(frozen=True)
class Scored:
    samples: Sequence[Sample]
    judged: Sequence[Judged]
    activations: Sequence[ActivationMap | None]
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


def score(
    inference: Inference,
    data: Dataset,
    samples: Sequence[Sample],
    split: str,
    *,
    with_maps: bool = False,
) -> Scored:
    task, photos = inference.task, [data.photos[sample.file] for sample in samples]
    # Masks are read one at a time, and judged at their own size.
    targets = (
        map(data.masks.read, photos) if data.masks else task.encode([s.target for s in samples])
    )
    answers = inference.answers([photo.path for photo in photos], split, with_maps=with_maps)
    judged, activations = [], []
    for photo, answer, target in zip(photos, answers, targets, strict=True):
        if isinstance(answer, UserError):
            raise UserError(f"Cannot score {photo.path}: {answer}")
        judged.append(task.judge(task.at_size(answer.output, photo.size), target))
        activations.append(answer.activations)
    return Scored(samples, judged, activations, task.final_metrics(judged))
