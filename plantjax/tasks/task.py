"""What the loop, the scoring and the report need to know of a task."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from plantjax.exhibits import Exhibit

Sums = dict[str, Any]  # Arrays that merge by addition, over batches and over devices.
Metrics = dict[str, float]


class Task(abc.ABC):
    """A target is text as the data gives it; outputs are the model's, float32 [B, ...]."""

    target_columns: ClassVar[tuple[str, ...]]  # Table columns that hold targets, best first.
    prediction_columns: ClassVar[tuple[str, ...]]
    selecting_metric: ClassVar[str]

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)

    @classmethod
    @abc.abstractmethod
    def from_targets(cls, targets: Mapping[str, Sequence[str]]) -> Self:
        """The task that these targets, by split, pose."""

    @property
    @abc.abstractmethod
    def outputs(self) -> int:
        """The width of the model's last layer."""

    @abc.abstractmethod
    def encode(self, targets: Sequence[str]) -> np.ndarray:
        """Targets as an array [N, ...]."""

    @abc.abstractmethod
    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """Per image: float32 [B]."""

    @abc.abstractmethod
    def tallies(self, outputs: jax.Array, targets: jax.Array) -> dict[str, jax.Array]:
        """Each image's share [B, ...] of the sums that `summarise` needs."""

    @abc.abstractmethod
    def summarise(self, sums: Sums) -> Metrics:
        """Metrics from summed tallies."""

    @abc.abstractmethod
    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        """Sorts better validation metrics later."""

    @abc.abstractmethod
    def merge_views(self, outputs: np.ndarray) -> np.ndarray:
        """One output from those of a photo's views: [V, ...] -> [...]."""

    @abc.abstractmethod
    def decode(self, output: np.ndarray) -> dict[str, Any]:
        """One photo's output as `prediction_columns`, and anything else useful from Python."""

    @property
    @abc.abstractmethod
    def submission_columns(self) -> list[str]:
        """The header of the field's challenge format."""

    @abc.abstractmethod
    def submission(self, file_name: str, prediction: Mapping[str, Any]) -> list[Any]:
        """A decoded output as a row of that format."""

    @abc.abstractmethod
    def census(self, targets: Mapping[str, Sequence[str]]) -> Exhibit:
        """What each split holds."""

    @abc.abstractmethod
    def exhibits(self, outputs: np.ndarray, targets: np.ndarray) -> list[Exhibit]:
        """Where the model is right and wrong."""

    def sums(self, outputs: jax.Array, targets: jax.Array, weight: jax.Array) -> Sums:
        """Sums over a batch in which padding rows have `weight` [B] 0."""
        loss = self.loss(outputs, targets)
        chex.assert_equal_shape([loss, weight])
        shares = self.tallies(outputs, targets) | {"loss": loss, "images": jnp.ones_like(loss)}
        return {
            name: jnp.sum(jax.vmap(jnp.multiply)(weight, share), axis=0)
            for name, share in shares.items()
        }

    def metrics(self, sums: Sums) -> Metrics:
        sums = jax.tree.map(lambda total: np.asarray(total, np.float64), sums)
        return self.summarise(sums) | {"loss": float(sums["loss"] / sums["images"])}
