"""What only some tasks can do. A task gets a feature by also deriving from its interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plantjax.tasks.discriminant import Examples
from plantjax.tasks.losses import LossOptions
from plantjax.tasks.scored_image import ScoredImage


class Explainable(ABC):
    """For `explain`, and the activation maps in the report and on the page."""

    @abstractmethod
    def explained_outputs(self, output: np.ndarray) -> np.ndarray:
        """Weights, shaped like `output`, for the sum of outputs that Grad-CAM explains."""

    @abstractmethod
    def caption(self, output: np.ndarray, truth: str) -> list[str]:
        """A line for the truth, if it is known, and one for the prediction."""


class Segmenter(ABC):
    """For `predict --masks` and `--tile`, and for serving as `model.segmenter`."""

    @abstractmethod
    def mask(self, output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Class numbers at that height and width: uint8 [H, W]."""

    @abstractmethod
    def measure(self, mask: np.ndarray) -> dict[str, Any]:
        """Like `Task.decode`, from a finished mask."""


class Calibrated(ABC):
    """For temperature scaling. A run stores the temperature, and sets it when it is loaded.

    Scored outputs are decoded again once it is fitted, without their photos' sizes.
    """

    temperature = 1.0

    @abstractmethod
    def fit_temperature(self, val: Sequence[ScoredImage]) -> float: ...


class SolvesHead(ABC):
    """For `train.solve_head`."""

    @abstractmethod
    def solve_head(
        self, train: Examples, val: Examples, is_maximum: np.ndarray, options: LossOptions
    ) -> tuple[np.ndarray, np.ndarray]:
        """Kernel [D, K] and bias [K]. `is_maximum` [D] marks the max-pooled features."""


class SubmissionFormat(NamedTuple):
    cells: Callable[[Mapping[str, Any]], list[Any]]  # From a prediction; they follow the file name.
    header: Sequence[str] = ()
    per_directory: bool = False  # Whether each directory of photos gets a file of its own.


class Submittable(ABC):
    """For `predict --submission`."""

    @abstractmethod
    def submission_format(self) -> SubmissionFormat:
        """That of the field's public challenge."""
