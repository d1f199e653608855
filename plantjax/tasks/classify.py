"""One label per photo."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from plantjax.augment.preprocessing import View
from plantjax.core.errors import UserError
from plantjax.core.intervals import RATE
from plantjax.core.naming import naturally_sorted, normalise_name
from plantjax.data.dataset import Dataset
from plantjax.data.targets.label import LabelTarget, class_numbers
from plantjax.tasks import calibration, discriminant, scored_image
from plantjax.tasks.capabilities import (
    Calibrated,
    Explainable,
    SolvesHead,
    SubmissionFormat,
    Submittable,
)
from plantjax.tasks.discriminant import Examples
from plantjax.tasks.figures import Confusion, Figure, Gallery, Table
from plantjax.tasks.losses import Loss, LossOptions
from plantjax.tasks.metrics import HIGHER, LOSS, Metric, Rows, Sums, ratio
from plantjax.tasks.scored_image import ScoredImage
from plantjax.tasks.task import Task

_MISTAKES_SHOWN = 24
_RIGHT_SHOWN = 12


def accuracy(sums: Sums) -> np.ndarray:
    return ratio(sums["hits"].sum(axis=-1), sums["true"].sum(axis=-1))


def macro_f1(sums: Sums) -> np.ndarray:
    """The mean F1 over the classes that occur in the truth or in the predictions.

    Where the jackknife leaves out a class's only group, that class is left out too. Its false
    positives would otherwise give it an F1 of 0, and stretch the interval far beyond the truth.
    """
    f1 = 2 * sums["hits"] / (sums["true"] + sums["predicted"]).clip(1)
    occurs = sums["true"] + sums.get("only_predicted", sums["predicted"]) > 0
    return ratio(f1.sum(axis=-1), occurs.sum(axis=-1))


def _spelling(name: str) -> str:
    return normalise_name(name).rstrip(".")


class Classify(Task, Explainable, Calibrated, SolvesHead, Submittable):
    """Outputs are logits [B, K]."""

    target_type = LabelTarget
    metrics: ClassVar = {
        # int8 may always change one photo's label, which is chance.
        "accuracy": Metric(accuracy, HIGHER, RATE, lambda _, photos: max(0.02, 1.5 / photos)),
        "macro_f1": Metric(macro_f1, HIGHER, RATE),
        "loss": LOSS,
    }
    columns = ("label", "confidence")

    @classmethod
    def from_dataset(cls, data: Dataset, options: LossOptions) -> Self:
        classes = naturally_sorted({sample.target for sample in data.samples_in("train")})
        for first, second in itertools.pairwise(sorted(classes, key=_spelling)):
            if _spelling(first) == _spelling(second):
                raise UserError(
                    f"The classes {first!r} and {second!r} differ only in case, letter width or a "
                    "final period. Spell them alike if they are one class, or rename one."
                )
        if len(classes) < 2:
            raise UserError(
                f"The training photos all have the class {classes[0]!r}. "
                "Point data.path at a folder that holds a folder for each of two or more classes."
            )
        # A class with no training photos is refused now, and not after training.
        class_numbers(
            [s.target for name in data.split_names for s in data.samples_in(name)], classes
        )
        return cls(classes)

    def describe(self) -> str:
        return f"{len(self.classes)} classes"

    def output_shape(self, image_size: int) -> tuple[int, ...]:
        return (len(self.classes),)

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)

    def training_loss(self, data: Dataset, options: LossOptions) -> Loss:
        """Cross-entropy with label smoothing and class weights."""
        labels = class_numbers([sample.target for sample in data.samples_in("train")], self.classes)
        weights = options.class_weights(np.bincount(labels))

        def loss(outputs: jax.Array, targets: jax.Array) -> jax.Array:
            one_hot = jax.nn.one_hot(targets, len(self.classes))
            smoothed = optax.smooth_labels(one_hot, options.label_smoothing)
            losses = optax.softmax_cross_entropy(outputs, smoothed)
            return losses * jnp.asarray(weights)[targets] if options.class_weighting else losses

        return loss

    def metric_sums(self, outputs: jax.Array, targets: jax.Array) -> Sums:
        true = jax.nn.one_hot(targets, len(self.classes))
        return _sums(true, jax.nn.one_hot(outputs.argmax(axis=1), len(self.classes)))

    def row_sums(self, rows: Rows) -> Sums:
        true = class_numbers([row["truth"] for row in rows], self.classes)
        predicted = class_numbers([row["label"] for row in rows], self.classes)
        one_hot = np.eye(len(self.classes))
        sums = _sums(one_hot[true], one_hot[predicted])
        return sums | {"only_predicted": sums["predicted"] * ~sums["true"].any(axis=0)}

    def merge_views(self, outputs: jax.Array, views: Sequence[View]) -> jax.Array:
        """Logits whose softmax is the mean of the views' probabilities."""
        return jax.nn.logsumexp(jax.nn.log_softmax(outputs, axis=2), axis=1)

    def decode(self, output: np.ndarray, size: object = None) -> dict[str, Any]:
        probabilities = calibration.probabilities(output, self.temperature)
        return {
            "label": self.classes[output.argmax()],
            "confidence": round(float(probabilities.max()), 6),
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
        }

    def export_outputs(self, outputs: jax.Array) -> dict[str, jax.Array]:
        return {"probabilities": jax.nn.softmax(outputs / self.temperature, axis=1)}

    def fit_temperature(self, val: Sequence[ScoredImage]) -> float:
        return calibration.fit_temperature(*scored_image.stacked(val))

    def solve_head(
        self, train: Examples, val: Examples, is_maximum: np.ndarray, options: LossOptions
    ) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(train.targets)
        priors = sizes * options.class_weights(sizes) / sizes.sum()
        return discriminant.solve(train, val, priors, is_maximum)

    def explained_outputs(self, output: np.ndarray) -> np.ndarray:
        """The predicted logit minus the mean logit, since what raises all alike decides nothing."""
        return (np.arange(len(output)) == output.argmax()) - np.float32(1 / len(output))

    def caption(self, output: np.ndarray, truth: str) -> list[str]:
        called = "called {label} ({confidence:.0%})".format_map(self.decode(output))
        return [f"is {truth}", called] if truth else [called]

    def submission_format(self) -> SubmissionFormat:
        """The PlantVillage challenge's: a probability for each class."""
        header = ["filename", *self.classes]
        return SubmissionFormat(lambda row: list(row["probabilities"].values()), header)

    def figures(self, images: Sequence[ScoredImage]) -> list[Figure]:
        outputs, targets = scored_image.stacked(images)
        counts = np.zeros((len(self.classes),) * 2, int)
        np.add.at(counts, (targets, outputs.argmax(axis=1)), 1)
        return [
            Confusion("Confusion matrix", self.classes, counts),
            self._class_scores(counts),
            calibration.reliability(outputs, targets, self.temperature),
            *self._galleries(outputs, targets),
        ]

    def _class_scores(self, counts: np.ndarray) -> Table:
        hits, true, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
        columns = (
            true,
            ratio(hits, predicted),
            ratio(hits, true),
            ratio(2 * hits, true + predicted),
        )
        rows = list(zip(self.classes, *(column.tolist() for column in columns), strict=True))
        return Table("Scores per class", ("class", "photos", "precision", "recall", "F1"), rows)

    def _galleries(self, outputs: np.ndarray, targets: np.ndarray) -> list[Gallery]:
        confidence = calibration.probabilities(outputs, self.temperature).max(axis=1)
        surest_first = np.argsort(-confidence, kind="stable")
        is_right = (outputs.argmax(axis=1) == targets)[surest_first]
        right = surest_first[is_right]
        # The classes take turns, each with its photos in the data's order: a fair sample.
        by_class = (np.sort(right[targets[right] == number]) for number in range(len(self.classes)))
        in_turn = [i for turn in itertools.zip_longest(*by_class) for i in turn if i is not None]

        def captions(shown: Iterable[int]) -> dict[int, Sequence[str]]:
            return {int(i): self.caption(outputs[i], self.classes[targets[i]]) for i in shown}

        wrong = surest_first[~is_right][:_MISTAKES_SHOWN]
        return [
            Gallery("Most confident mistakes", captions(wrong), if_empty="No mistakes."),
            Gallery("Right answers", captions(in_turn[:_RIGHT_SHOWN]), if_empty="None."),
        ]


def _sums(true: Any, predicted: Any) -> Sums:
    """From one-hot classes [B, K], as NumPy or JAX arrays."""
    return {"true": true, "predicted": predicted, "hits": true * predicted}
