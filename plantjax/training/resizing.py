"""Progressive resizing: the image size at which each training step runs."""

import bisect
import dataclasses
import math
from collections.abc import Sequence

import jax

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


def check_sizes(sizes: Sequence[int], network: Network, task: Task) -> None:
    """Refuses sizes at which the network, which is built for the full size, cannot run."""
    _, full, _, channels = network.input_spec().shape
    for size in sizes:
        if size > full:
            raise UserError(
                f"train.image_sizes has {size}, which is larger than data.image_size={full}."
            )
        inputs = jax.ShapeDtypeStruct((1, size, size, channels), network.input_spec().dtype)
        try:
            shape = jax.eval_shape(network.infer, network.shapes, inputs).shape[1:]
        except (TypeError, ValueError, AssertionError):  # JAX's and chex's errors for shapes.
            shape = None
        if shape != task.output_shape(size):
            raise UserError(
                f"train.image_sizes has {size}, at which this model cannot run. A model that "
                "flattens its features takes only one size; for others, try a multiple of 32."
            )
