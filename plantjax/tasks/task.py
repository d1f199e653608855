"""The interface of a task. `capabilities` has what only some tasks can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np

from plantjax.augment.preprocessing import View
from plantjax.data.dataset import Dataset
from plantjax.data.targets import Target
from plantjax.tasks import scored_image
from plantjax.tasks.figures import Figure
from plantjax.tasks.losses import Loss, LossOptions
from plantjax.tasks.metrics import Metric, Rows, Sums
from plantjax.tasks.scored_image import ScoredImage


class Task(ABC):
    """`outputs` are the model's, float32 [B, ...], and `output` is one photo's."""

    target_type: ClassVar[type[Target]]
    metrics: ClassVar[Mapping[str, Metric]]  # The first is the headline, and the last is "loss".
    columns: Sequence[str]  # The keys of `decode` that go into a table.

    def __init__(self, classes: Sequence[str] = (), **constants: Any) -> None:
        """A run stores these as JSON, and builds its task from them again."""
        self.classes, self.constants = tuple(classes), constants

    @classmethod
    @abstractmethod
    def from_dataset(cls, data: Dataset, options: LossOptions) -> Self: ...

    @abstractmethod
    def describe(self) -> str:
        """A few words on what is predicted, such as "4 classes"."""

    @abstractmethod
    def output_shape(self, image_size: int) -> tuple[int, ...]:
        """Of one photo's output. The last axis is the width of the model's head."""

    @abstractmethod
    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """For each image, as it is reported: float32 [B]."""

    @abstractmethod
    def metric_sums(self, outputs: jax.Array, targets: jax.Array) -> Sums:
        """Each image's part [B, ...] of the sums from which `metrics` are computed."""

    @abstractmethod
    def row_sums(self, rows: Rows) -> Sums:
        """The same from rows of predictions.csv, for intervals and for comparing runs."""

    @abstractmethod
    def decode(self, output: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
        """The prediction for a photo of that height and width."""

    @abstractmethod
    def figures(self, images: Sequence[ScoredImage]) -> list[Figure]:
        """For the report: where the model is right and wrong."""

    def training_loss(self, data: Dataset, options: LossOptions) -> Loss:
        """What the optimizer minimises, if that is not `loss` itself."""
        return self.loss

    def merge_views(self, outputs: jax.Array, views: Sequence[View]) -> jax.Array:
        """Test-time augmentation: [B, V, ...] -> [B, ...]."""
        return outputs.mean(axis=1)

    def export_outputs(self, outputs: jax.Array) -> dict[str, jax.Array]:
        """What an ONNX file returns before the raw outputs, each [B, ...]."""
        return {}

    def score(self, output: np.ndarray, target: np.ndarray, size: tuple[int, int]) -> ScoredImage:
        """One photo's part in a final score."""
        return scored_image.as_in_validation(self, output, target, size)
