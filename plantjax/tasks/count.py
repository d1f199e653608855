"""A number of leaves for each photo, scored as in the CVPPP challenge."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from plantjax.core.errors import UserError
from plantjax.core.intervals import NON_NEGATIVE, RATE, UNBOUNDED
from plantjax.data.dataset import Dataset
from plantjax.data.targets.count import CountTarget
from plantjax.tasks import scored_image
from plantjax.tasks.capabilities import Explainable, SubmissionFormat, Submittable
from plantjax.tasks.figures import Figure, Gallery, Scatter
from plantjax.tasks.losses import Loss, LossOptions
from plantjax.tasks.metrics import HIGHER, LOSS, LOWER, NEITHER, Metric, Rows, Sums, column, mean_of
from plantjax.tasks.scored_image import ScoredImage
from plantjax.tasks.task import Task

_WORST_SHOWN = 16


class Count(Task, Explainable, Submittable):
    """Outputs [B, 1] are standardised by the training counts' `mean` and `spread`."""

    target_type = CountTarget
    metrics: ClassVar = {
        # int8 may always take one photo from an error of 1 to an error of 2, which is chance.
        "mse": Metric(mean_of("mse"), LOWER, NON_NEGATIVE, lambda mse, n: max(0.2, mse / 4, 3 / n)),
        "dic": Metric(mean_of("dic"), NEITHER, UNBOUNDED),  # The difference in count.
        "abs_dic": Metric(mean_of("abs_dic"), LOWER, NON_NEGATIVE),
        "agreement": Metric(mean_of("agreement"), HIGHER, RATE),
        "loss": LOSS,
    }
    columns = ("count", "estimate")

    @classmethod
    def from_dataset(cls, data: Dataset, options: LossOptions) -> Self:
        if options.label_smoothing or options.class_weighting:
            raise UserError(
                "Counts have no classes. Set train.label_smoothing and train.class_weighting to 0."
            )
        counts = np.array([int(sample.target) for sample in data.samples_in("train")])
        if counts.min() == counts.max():
            raise UserError(
                f"Every training photo has the count {counts[0]}. Check data.target_column."
            )
        return cls(mean=float(counts.mean()), spread=float(counts.std()))

    def describe(self) -> str:
        return f"counts of {self.constants['mean']:.1f} on average"

    def output_shape(self, image_size: int) -> tuple[int, ...]:
        return (1,)

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """The squared error before rounding, in leaves."""
        estimates = self._estimates(outputs)
        chex.assert_equal_shape([estimates, targets])  # [B, 1] - [B] would broadcast to [B, B].
        return jnp.square(estimates - targets)

    def training_loss(self, data: Dataset, options: LossOptions) -> Loss:
        """Standardised, so that one learning rate suits 5 leaves and 50."""
        return lambda outputs, targets: self.loss(outputs, targets) / self.constants["spread"] ** 2

    def metric_sums(self, outputs: jax.Array, targets: jax.Array) -> Sums:
        return _sums(self._counts(outputs) - targets)

    def row_sums(self, rows: Rows) -> Sums:
        return _sums(column(rows, "count") - column(rows, "truth"))

    def decode(self, output: np.ndarray, size: object = None) -> dict[str, Any]:
        estimate = round(float(self._estimates(output)), 3)
        return {"count": int(self._counts(output)), "estimate": estimate}

    def export_outputs(self, outputs: jax.Array) -> dict[str, jax.Array]:
        counts = self._counts(outputs).astype(jnp.int32)
        return {"count": counts, "estimate": self._estimates(outputs)}

    def explained_outputs(self, output: np.ndarray) -> np.ndarray:
        return np.ones_like(output)

    def caption(self, output: np.ndarray, truth: str) -> list[str]:
        counted = "counted {count} ({estimate:.1f})".format_map(self.decode(output))
        return [f"has {truth}", counted] if truth else [counted]

    def submission_format(self) -> SubmissionFormat:
        """CVPPP's: A1.csv, with lines such as `plant001_rgb.png, 15`."""
        return SubmissionFormat(lambda row: [f" {row['count']}"], per_directory=True)

    def figures(self, images: Sequence[ScoredImage]) -> list[Figure]:
        outputs, targets = scored_image.stacked(images)
        counts, errors = self._counts(outputs), np.abs(self._estimates(outputs) - targets)
        worst = [i for i in np.argsort(-errors, kind="stable").tolist() if counts[i] != targets[i]]
        captions: dict[int, Sequence[str]] = {
            i: self.caption(outputs[i], str(targets[i])) for i in worst[:_WORST_SHOWN]
        }
        return [
            Scatter("Predicted against true counts", targets, counts),
            Gallery("Largest errors", captions, if_empty="Every count is right."),
        ]

    def _estimates(self, outputs: Any) -> Any:
        """[..., 1] -> [...], as a NumPy or JAX array."""
        return self.constants["mean"] + self.constants["spread"] * outputs[..., 0]

    def _counts(self, outputs: Any) -> Any:
        return self._estimates(outputs).round().clip(0)


def _sums(dic: Any) -> Sums:
    """From the predicted minus the true counts [B], as a NumPy or JAX array."""
    return {"mse": dic**2, "dic": dic, "abs_dic": abs(dic), "agreement": 1.0 * (dic == 0)}
