"""Progressive resizing: the image size at which each training step runs."""

import bisect
import dataclasses
import math
from collections.abc import Sequence

from plantjax.config import build, values
from plantjax.config.schema import Config
from plantjax.core.errors import UserError
from plantjax.models.network import Network
from plantjax.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class SizeSchedule:
    """Each of `sizes` gets an equal part of `steps`. With too few, the first sizes get none."""

    sizes: Sequence[int]  # The last is the full size.
    steps: range  # The gradient steps.

    def __call__(self, step: int) -> int:
        return self.sizes[max(bisect.bisect_right(self._starts, step) - 1, 0)]

    def example_steps(self, start: int) -> dict[int, int]:
        """A step at each size that is still to come at step `start`."""
        return {self(step): step for step in (max(first, start) for first in self._starts)}

    @property
    def _starts(self) -> list[int]:
        parts = len(self.sizes)
        return [self.steps.start + math.floor(i * len(self.steps) / parts) for i in range(parts)]


def check_sizes(config: Config, network: Network, task: Task) -> None:
    """Refuses a size at which the model cannot be built, or would have other weights."""
    full = config.data.image_size
    for size in set(config.train.image_sizes):
        problem = f"train.image_sizes has {size}"
        if size > full:
            raise UserError(
                f"{problem}, but the run's full size is data.image_size={full}. Lower it."
            )
        at_size = values.replaced(config, {"data.image_size": size})
        try:
            smaller = build.network(at_size, task, network.dtype, network.kernels)
        except UserError as error:
            raise UserError(
                f"{problem}, which does not suit the model as a data.image_size. {error}"
            ) from error
        if smaller.shapes != network.shapes:
            raise UserError(
                f"{problem}, but a model that flattens its features takes only one size. "
                "Leave train.image_sizes empty."
            )
