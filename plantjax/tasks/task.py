"""What the loop, the scoring and the report need to know of a task."""

import abc
import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from plantjax.errors import UserError
from plantjax.exhibits import Exhibit
from plantjax.tasks.discriminant import Examples
from plantjax.uncertainty import Range

Sums = dict[str, Any]  # Arrays that merge by addition, over batches and over devices.
Metrics = dict[str, float]
Rows = Sequence[Mapping[str, Any]]  # Of predictions.csv. Cells may be text.
Objective = Callable[[jax.Array, jax.Array], jax.Array]  # Like `Task.loss`.
MASK_COLUMNS = ("mask", "masks", "mask path", "mask file", "annotation", "label")
LOSSES = ("dice", "cross_entropy", "both")


@dataclasses.dataclass(frozen=True)
class Problem:
    """What the data and the config pose."""

    targets: Mapping[str, Sequence[str]]  # By split, as text.
    pixels: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)  # And class.
    mask_loss: str = "both"
    label_smoothing: float = 0
    class_weighting: float = 0

    def class_weights(self, sizes: np.ndarray) -> np.ndarray:
        """Their mean over the data is 1, so that the learning rate keeps its meaning."""
        weights = np.maximum(sizes, 1) ** -float(self.class_weighting)
        return (weights / np.average(weights, weights=sizes)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Judged:
    """One photo's part in a final score."""

    shares: Sums
    output: np.ndarray  # These two are for the report, and may have been reduced.
    target: np.ndarray


class Task(abc.ABC):
    """Outputs are the model's, float32 [B, ...]. A task is rebuilt from `classes` and `facts`."""

    target_kind: ClassVar[str]  # "label", "count" or "mask".
    target_columns: ClassVar[tuple[str, ...]]  # Table columns that hold targets, best first.
    metric_signs: ClassVar[Mapping[str, int]]  # 1 where more is better. The first one selects.
    metric_ranges: ClassVar[Mapping[str, Range]]
    per_pixel: ClassVar[bool] = False
    sees_whole_photo: ClassVar[bool] = False  # So a view may not be a crop.
    keeps_whole_photo: ClassVar[bool] = False  # Nor may an augmentation make one.
    submits_by_directory: ClassVar[bool] = False
    solves_head: ClassVar[bool] = False
    temperature = 1.0

    def __init__(self, classes: Sequence[str], **facts: Any) -> None:
        self.classes, self.facts = tuple(classes), facts

    @classmethod
    @abc.abstractmethod
    def posed(cls, problem: Problem) -> Self:
        """The task, once the problem has been checked."""

    @property
    @abc.abstractmethod
    def outputs(self) -> int:
        """The width of the model's last layer."""

    @property
    @abc.abstractmethod
    def prediction_columns(self) -> list[str]:
        """What `decode` gives for a table."""

    @abc.abstractmethod
    def describe(self) -> str:
        """A few words on what is predicted."""

    @abc.abstractmethod
    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """Per image, as it is reported: float32 [B]."""

    @abc.abstractmethod
    def objective(self, problem: Problem) -> Objective:
        """What training minimises."""

    @abc.abstractmethod
    def tallies(self, outputs: jax.Array, targets: jax.Array) -> dict[str, jax.Array]:
        """Each image's share [B, ...] of the sums that `summarise` needs."""

    @abc.abstractmethod
    def summarise(self, sums: Sums) -> dict[str, np.ndarray]:
        """Metrics [...] from summed tallies, which may have leading axes [...]."""

    @abc.abstractmethod
    def row_tallies(self, rows: Rows) -> dict[str, np.ndarray]:
        """Like `tallies`, from each photo's `truth` and `scored_row`."""

    @abc.abstractmethod
    def merge_views(self, outputs: jax.Array) -> jax.Array:
        """One output from those of each photo's views: [B, V, ...] -> [B, ...]."""

    @abc.abstractmethod
    def exported(self, outputs: jax.Array) -> dict[str, jax.Array]:
        """What an exported model gives, by name, each [B, ...]. The first is its answer."""

    @abc.abstractmethod
    def decode(self, output: np.ndarray) -> dict[str, Any]:
        """An output `at_size` as `prediction_columns`, and anything else useful from Python."""

    @abc.abstractmethod
    def census(self, problem: Problem) -> Exhibit:
        """What each split holds."""

    @abc.abstractmethod
    def exhibits(self, judged: Sequence[Judged]) -> list[Exhibit]:
        """Where the model is right and wrong."""

    def encode(self, targets: Sequence[str]) -> np.ndarray:
        """Targets that are text, as an array [N, ...]. Masks come as arrays already."""
        raise NotImplementedError

    def caption(self, output: np.ndarray, truth: str) -> list[str]:
        """For an activation map: a line for the truth, if it is known, and for the prediction."""
        raise NotImplementedError

    def evidence(self, output: np.ndarray) -> np.ndarray:
        """Weights, shaped like `output`, for the sum of outputs that an activation map explains."""
        return np.ones_like(output)

    def at_size(self, output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """An output for a photo of that height and width."""
        return output

    def judge(self, output: np.ndarray, target: np.ndarray) -> Judged:
        """From an output `at_size`."""
        shares = self._compiled_sums(output[None], target[None], np.ones(1, np.float32))
        # Copies: XLA's own small buffers, if kept, hold on to megabytes of heap for each photo.
        return Judged(jax.tree.map(np.array, shares), output, target)

    @functools.cached_property
    def _compiled_sums(self) -> Callable[..., Sums]:
        return jax.jit(self.sums)

    def scored_row(self, judged: Judged) -> dict[str, Any]:
        """For predictions.csv."""
        decoded = self.decode(judged.output)
        loss = {"loss": round(float(judged.shares["loss"]), 6)}
        return {name: decoded[name] for name in self.prediction_columns} | loss

    def row_shares(self, rows: Rows) -> dict[str, np.ndarray]:
        """Each row's share [N, ...] of the sums that `metric_arrays` needs."""
        loss = {"loss": column(rows, "loss")} if "loss" in rows[0] else {}
        return self.row_tallies(rows) | loss | {"images": np.ones(len(rows))}

    @property
    def submission_columns(self) -> list[str]:
        """The header of the field's challenge format, if it has one."""
        return []

    def submission(self, prediction: Mapping[str, Any]) -> list[Any]:
        """A decoded output as that format's cells, after the file's name."""
        raise UserError("This task has no submission format. Masks are written by --masks.")

    def solve_head(
        self, problem: Problem, train: Examples, val: Examples, is_peak: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Kernel [D, K] and bias [K], for features of which some [D] are maxima."""
        raise NotImplementedError

    def tolerated_loss(self, score: float, photos: int) -> float:
        """How much worse than `score` the first metric may get when a model is quantised."""
        return 0.02

    def fit_temperature(self, judged: Sequence[Judged]) -> float:
        """From validation, for a task whose predictions have a confidence."""
        return 1.0

    def at_temperature(self, temperature: float) -> Self:
        task = copy.copy(self)
        task.temperature = temperature
        return task

    def check_outputs(self, outputs: jax.Array) -> None:
        if (outputs.ndim == 4) != self.per_pixel:
            raise UserError(
                "This task needs an output for each pixel. Set model.name to unet, unet_resnet18 "
                "or segnet."
                if self.per_pixel
                else "The model gives an output per pixel. Set task=segment, or change model.name."
            )

    def sums(self, outputs: jax.Array, targets: jax.Array, weight: jax.Array) -> Sums:
        """Sums over a batch in which padding rows have `weight` [B] 0."""
        self.check_outputs(outputs)
        loss = self.loss(outputs, targets)
        chex.assert_equal_shape([loss, weight])
        shares = self.tallies(outputs, targets) | {"loss": loss, "images": jnp.ones_like(loss)}
        return {
            name: jnp.sum(jax.vmap(jnp.multiply)(weight, share), axis=0)
            for name, share in shares.items()
        }

    def metrics(self, sums: Sums) -> Metrics:
        sums = jax.tree.map(lambda total: np.asarray(total, np.float64), sums)
        return {name: float(value) for name, value in self.metric_arrays(sums).items()}

    def metric_arrays(self, sums: Sums) -> dict[str, np.ndarray]:
        """`summarise`, with the mean loss."""
        loss = {"loss": ratio(sums["loss"], sums["images"])} if "loss" in sums else {}
        return self.summarise(sums) | loss

    def final_metrics(self, judged: Sequence[Judged]) -> Metrics:
        return self.metrics(summed(judged))

    def remarks(self, judged: Sequence[Judged]) -> dict[str, int]:
        """Numbers of photos, by name, that a reader needs beside the `final_metrics`."""
        return {}


def summed(judged: Sequence[Judged]) -> Sums:
    return {name: sum(np.float64(one.shares[name]) for one in judged) for name in judged[0].shares}


def stacked(judged: Sequence[Judged]) -> tuple[np.ndarray, np.ndarray]:
    """Outputs [N, ...] and targets [N, ...]."""
    return np.stack([one.output for one in judged]), np.stack([one.target for one in judged])


def column(rows: Rows, name: str) -> np.ndarray:
    """float64 [N], with 0 for an empty cell."""
    return np.array([float(row[name] or 0) for row in rows])


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where `whole` is 0."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)
