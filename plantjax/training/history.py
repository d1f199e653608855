"""What a run has done so far. It is saved with each checkpoint, so it survives a resume."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import Any

from plantjax.config.schema import Config
from plantjax.tasks.task import Task
from plantjax.training import optim

Epoch = dict[str, Any]  # A line of metrics.jsonl.


class Stopwatch:
    """Seconds by kind of work, summed over all the starts of a run."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._seconds = collections.defaultdict[str, float](float)

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.add({name: time.monotonic() - start})

    def add(self, seconds: Mapping[str, float]) -> None:
        for name, amount in seconds.items():
            self._seconds[name] += amount

    def read(self) -> dict[str, float]:
        total = self._seconds["total"] + time.monotonic() - self._started
        return {
            name: round(amount, 3) for name, amount in (self._seconds | {"total": total}).items()
        }


@dataclasses.dataclass
class History:
    config: Config
    task: Task
    planned_epochs: int
    stopwatch: Stopwatch
    epochs: list[Epoch] = dataclasses.field(default_factory=list)
    validation_leaks: bool = False

    def __post_init__(self) -> None:
        train, known = self.config.train, self.task.metrics
        self.selecting_metric = train.select_by or next(iter(known))
        self.shown_metrics = list(dict.fromkeys(("loss", next(iter(known)), self.selecting_metric)))

    def best_epochs(self, count: int) -> list[int]:
        """Best first, by validation. Small sets often tie; the lower loss then wins."""
        scores = list(zip(self._signed(self.selecting_metric), self._signed("loss"), strict=True))
        return sorted(range(1, len(scores) + 1), key=lambda n: scores[n - 1], reverse=True)[:count]

    def is_over(self) -> bool:
        """Whether the last epoch has run, or the patience has run out."""
        train, scores = self.config.train, self._signed(self.config.train.watch)
        waited = len(scores) - 1 - scores.index(max(scores)) if scores else 0
        return len(scores) == self.planned_epochs or 0 < train.patience_epochs <= waited

    def learning_rate(self) -> float:
        """The base rate for the next epoch, after any reductions on plateaus."""
        settings = self.config.optim
        if settings.schedule != "plateau":
            return settings.learning_rate
        drops = optim.plateau_drops(self._signed(self.config.train.watch), settings.plateau_epochs)
        minimum = min(settings.least_learning_rate, settings.learning_rate)
        return max(settings.learning_rate * settings.decay_factor**drops, minimum)

    def _signed(self, metric: str) -> list[float]:
        """Each epoch's validation metric, negated if lower is better."""
        return [self.task.metrics[metric].better * epoch["val"][metric] for epoch in self.epochs]

    def images_per_second(self) -> float:
        """In the steady state: the first epoch, which warms caches, counts only if it is alone."""
        steady = self.epochs[1:] or self.epochs
        return len(steady) / sum(1 / epoch["images_per_second"] for epoch in steady)

    def record(self) -> dict[str, Any]:
        return {"epochs": list(self.epochs), "seconds": self.stopwatch.read()}

    def resume(self, record: Mapping[str, Any]) -> None:
        self.epochs = list(record["epochs"])
        self.stopwatch.add(record["seconds"])
