"""A number of leaves per photo, scored as in the CVPPP challenge."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from plantjax.errors import UserError
from plantjax.exhibits import Exhibit, Gallery, Scatter, Table
from plantjax.tasks.task import (
    MASK_COLUMNS,
    Judged,
    Objective,
    Problem,
    Rows,
    Sums,
    Task,
    column,
    ratio,
    stacked,
)
from plantjax.uncertainty import RATE, SIGNED, SIZE

_WORST_SHOWN = 16


class Count(Task):
    """The model's output is standardised by the training counts' `mean` and `spread`."""

    target_kind = "count"
    target_columns = (
        *("count", "counts", "leaf count", "leaves", "n leaves", "num leaves", "number of leaves"),
        *MASK_COLUMNS,
    )
    metric_signs: ClassVar = {"mse": -1, "abs_dic": -1, "agreement": 1, "loss": -1}
    metric_ranges: ClassVar = {
        "mse": SIZE,
        "dic": SIGNED,
        "abs_dic": SIZE,
        "agreement": RATE,
        "loss": SIZE._replace(grain=0),
    }
    sees_whole_photo = keeps_whole_photo = submits_by_directory = True

    @classmethod
    def posed(cls, problem: Problem) -> Self:
        if problem.label_smoothing or problem.class_weighting:
            raise UserError(
                "Counts have no classes. Set train.label_smoothing and train.class_weighting to 0."
            )
        counts = np.array(list(map(int, problem.targets["train"])))
        if counts.min() == counts.max():
            raise UserError(
                f"Every training photo has the count {counts[0]}. Check data.target_column."
            )
        return cls((), mean=float(counts.mean()), spread=float(counts.std()))

    @property
    def outputs(self) -> int:
        return 1

    @property
    def prediction_columns(self) -> list[str]:
        return ["count", "estimate"]

    def describe(self) -> str:
        return f"counts of {self.facts['mean']:.1f} on average"

    def encode(self, targets: Sequence[str]) -> np.ndarray:
        return np.array(list(map(int, targets)), np.int32)

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """Squared error before rounding, in leaves."""
        estimates = self._estimates(outputs)
        chex.assert_equal_shape([estimates, targets])  # [B, 1] - [B] would broadcast to [B, B].
        return jnp.square(estimates - targets)

    def objective(self, problem: Problem) -> Objective:
        # Standardised, so that one learning rate suits 5 leaves and 50.
        return lambda outputs, targets: self.loss(outputs, targets) / self.facts["spread"] ** 2

    def tallies(self, outputs: jax.Array, targets: jax.Array) -> dict[str, jax.Array]:
        return _tallies(self._counts(outputs) - targets)

    def row_tallies(self, rows: Rows) -> dict[str, np.ndarray]:
        return _tallies(column(rows, "count") - column(rows, "truth"))

    def summarise(self, sums: Sums) -> dict[str, np.ndarray]:
        names = ("mse", "dic", "abs_dic", "agreement")
        return {name: ratio(sums[name], sums["images"]) for name in names}

    def tolerated_loss(self, score: float, photos: int) -> float:
        return max(0.2, score / 4, 3 / photos)  # One photo that goes from 1 off to 2 off is chance.

    def merge_views(self, outputs: jax.Array) -> jax.Array:
        return outputs.mean(axis=1)

    def exported(self, outputs: jax.Array) -> dict[str, jax.Array]:
        counts = self._counts(outputs).astype(jnp.int32)
        return {"count": counts, "estimate": self._estimates(outputs)}

    def decode(self, output: np.ndarray) -> dict[str, Any]:
        estimate = round(float(self._estimates(output)), 3)
        return {"count": int(self._counts(output)), "estimate": estimate}

    def caption(self, output: np.ndarray, truth: str) -> list[str]:
        counted = "counted {count} ({estimate:.1f})".format_map(self.decode(output))
        return [f"has {truth}", counted] if truth else [counted]

    def submission(self, prediction: Mapping[str, Any]) -> list[Any]:
        return [prediction["count"]]

    def census(self, problem: Problem) -> Exhibit:
        tallies = [collections.Counter(map(int, part)) for part in problem.targets.values()]
        rows: list[Any] = [
            (n, *(tally[n] for tally in tallies)) for n in sorted(set().union(*tallies))
        ]
        return Table("Photos per count and split", ("count", *problem.targets), rows)

    def exhibits(self, judged: Sequence[Judged]) -> list[Exhibit]:
        outputs, targets = stacked(judged)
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
        """[..., 1] -> [...], for NumPy and JAX alike."""
        return self.facts["mean"] + self.facts["spread"] * outputs[..., 0]

    def _counts(self, outputs: Any) -> Any:
        return self._estimates(outputs).round().clip(0)


def _tallies(dic: Any) -> dict[str, Any]:
    """From predicted minus true counts [B], for NumPy and JAX alike."""
    return {"mse": dic**2, "dic": dic, "abs_dic": abs(dic), "agreement": 1.0 * (dic == 0)}
