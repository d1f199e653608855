"""What a run has done so far. It is saved with each checkpoint, so it survives a resume."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import Any

from plantjax.tasks.task import Task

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
    task: Task
    stopwatch: Stopwatch
    epochs: list[Epoch] = dataclasses.field(default_factory=list)

    def best_epochs(self, count: int) -> list[int]:
        """Best first, by validation."""
        ranked = sorted(self.epochs, key=lambda epoch: self.task.merit(epoch["val"]), reverse=True)
        return [epoch["epoch"] for epoch in ranked[:count]]

    def images_per_second(self) -> float:
        """In the steady state: the first epoch, which warms caches, counts only if it is alone."""
        steady = self.epochs[1:] or self.epochs
        return len(steady) / sum(1 / epoch["images_per_second"] for epoch in steady)

    def record(self) -> dict[str, Any]:
        return {"epochs": list(self.epochs), "seconds": self.stopwatch.read()}

    def resume(self, record: Mapping[str, Any]) -> None:
        self.epochs = list(record["epochs"])
        self.stopwatch.add(record["seconds"])
