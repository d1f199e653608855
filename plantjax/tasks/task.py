"""What the loop, the scoring and the report need to know of a task."""

import abc
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from plantjax.exhibits import Exhibit

Sums = dict[str, Any]  # Arrays that merge by addition, over batches and over devices.
Metrics = dict[str, float]
Objective = Callable[[jax.Array, jax.Array], jax.Array]  # Like `Task.loss`.


class Task(abc.ABC):
    """A target is text as the data gives it; outputs are the model's, float32 [B, ...]."""

    target_columns: ClassVar[tuple[str, ...]]  # Table columns that hold targets, best first.
    prediction_columns: ClassVar[tuple[str, ...]]
    metric_signs: ClassVar[Mapping[str, int]]  # 1 where more is better. The first one selects.
    temperature = 1.0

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
        """Per image, as it is reported: float32 [B]."""

    @abc.abstractmethod
    def objective(
        self, training_targets: Sequence[str], label_smoothing: float, class_weighting: float
    ) -> Objective:
        """What training minimises. With both options 0, that is `loss`."""

    @abc.abstractmethod
    def tallies(self, outputs: jax.Array, targets: jax.Array) -> dict[str, jax.Array]:
        """Each image's share [B, ...] of the sums that `summarise` needs."""

    @abc.abstractmethod
    def summarise(self, sums: Sums) -> Metrics:
        """Metrics from summed tallies."""

    @abc.abstractmethod
    def merge_views(self, outputs: np.ndarray) -> np.ndarray:
        """One output from those of a photo's views: [V, ...] -> [...]."""

    @abc.abstractmethod
    def decode(self, output: np.ndarray) -> dict[str, Any]:
        """One photo's output as `prediction_columns`, and anything else useful from Python."""

    @abc.abstractmethod
    def caption(self, output: np.ndarray, truth: str) -> list[str]:
        """A line for the truth, unless that is empty, and one for the prediction."""

    @abc.abstractmethod
    def evidence(self, output: np.ndarray) -> np.ndarray:
        """Weights, shaped like `output`, for the sum of outputs that an activation map explains."""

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

    def fit_temperature(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """From validation outputs, for a task whose predictions have a confidence."""
        return 1.0

    def at_temperature(self, temperature: float) -> Self:
        task = copy.copy(self)
        task.temperature = temperature
        return task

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
