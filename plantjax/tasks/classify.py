"""One label per photo."""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from plantjax.errors import UserError, listing
from plantjax.exhibits import Confusion, Exhibit, Gallery, Table
from plantjax.naming import naturally_sorted
from plantjax.tasks import calibration, discriminant
from plantjax.tasks.discriminant import Examples
from plantjax.tasks.task import Judged, Objective, Problem, Rows, Sums, Task, ratio, stacked
from plantjax.uncertainty import RATE, SIZE

_MISTAKES_SHOWN = 24
_RIGHT_SHOWN = 12


class Classify(Task):
    target_kind = "label"
    target_columns = ("label", "labels", "class", "class name", "category", "disease", "species")
    metric_signs: ClassVar = {"accuracy": 1, "macro_f1": 1, "loss": -1}
    metric_ranges: ClassVar = {"accuracy": RATE, "macro_f1": RATE, "loss": SIZE._replace(grain=0)}

    solves_head = True

    @classmethod
    def posed(cls, problem: Problem) -> Self:
        task = cls(naturally_sorted(set(problem.targets["train"])))
        for first, second in itertools.pairwise(sorted(task.classes, key=str.casefold)):
            if first.casefold() == second.casefold():
                raise UserError(
                    f"The classes {first!r} and {second!r} differ only in case. "
                    "Spell them alike if they are one class, or rename one."
                )
        if len(task.classes) < 2:
            raise UserError(
                f"The training photos all have the class {task.classes[0]!r}. "
                "Point data.path at a folder that holds a folder for each of two or more classes."
            )
        task.encode(list(itertools.chain(*problem.targets.values())))
        return task

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def prediction_columns(self) -> list[str]:
        return ["label", "confidence"]

    def describe(self) -> str:
        return f"{self.outputs} classes"

    def encode(self, targets: Sequence[str]) -> np.ndarray:
        number = {name: i for i, name in enumerate(self.classes)}
        if unknown := naturally_sorted(set(targets) - set(number)):
            raise UserError(
                f"These classes have photos to score, but none to train on:{listing(unknown)}\n"
                f"Classes are matched by name. The training classes are:{listing(self.classes)}"
            )
        return np.array([number[name] for name in targets], np.int32)

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)

    def objective(self, problem: Problem) -> Objective:
        weights = problem.class_weights(np.bincount(self.encode(problem.targets["train"])))

        def objective(outputs: jax.Array, targets: jax.Array) -> jax.Array:
            labels = jax.nn.one_hot(targets, self.outputs)
            losses = optax.softmax_cross_entropy(
                outputs, optax.smooth_labels(labels, problem.label_smoothing)
            )
            return losses * jnp.asarray(weights)[targets] if problem.class_weighting else losses

        return objective

    def tallies(self, outputs: jax.Array, targets: jax.Array) -> dict[str, jax.Array]:
        true = jax.nn.one_hot(targets, self.outputs)
        predicted = jax.nn.one_hot(outputs.argmax(axis=1), self.outputs)
        return _tallies(true, predicted)

    def row_tallies(self, rows: Rows) -> dict[str, np.ndarray]:
        one_hot = np.eye(self.outputs)
        true, predicted = ([row[name] for row in rows] for name in ("truth", "label"))
        return _tallies(one_hot[self.encode(true)], one_hot[self.encode(predicted)])

    def summarise(self, sums: Sums) -> dict[str, np.ndarray]:
        hits, true, predicted = sums["hits"], sums["true"], sums["predicted"]
        f1, occurs = 2 * hits / (true + predicted).clip(1), true + predicted > 0
        return {
            "accuracy": ratio(hits.sum(axis=-1), true.sum(axis=-1)),
            "macro_f1": ratio(f1.sum(axis=-1), occurs.sum(axis=-1)),
        }

    def solve_head(
        self, problem: Problem, train: Examples, val: Examples, is_peak: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(train.targets)
        priors = sizes * problem.class_weights(sizes) / sizes.sum()
        return discriminant.solve(train, val, priors, is_peak)

    def fit_temperature(self, judged: Sequence[Judged]) -> float:
        return calibration.fit_temperature(*stacked(judged))

    def tolerated_loss(self, score: float, photos: int) -> float:
        return max(super().tolerated_loss(score, photos), 1.5 / photos)  # One photo is chance.

    def merge_views(self, outputs: jax.Array) -> jax.Array:
        """Logits whose softmax is the mean of the views' probabilities."""
        return jax.nn.logsumexp(jax.nn.log_softmax(outputs, axis=2), axis=1)

    def exported(self, outputs: jax.Array) -> dict[str, jax.Array]:
        return {"probabilities": jax.nn.softmax(outputs / self.temperature, axis=1)}

    def decode(self, output: np.ndarray) -> dict[str, Any]:
        probabilities = calibration.probabilities(output, self.temperature)
        return {
            "label": self.classes[output.argmax()],
            "confidence": round(float(probabilities.max()), 6),
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
        }

    def caption(self, output: np.ndarray, truth: str) -> list[str]:
        called = "called {label} ({confidence:.0%})".format_map(self.decode(output))
        return [f"is {truth}", called] if truth else [called]

    def evidence(self, output: np.ndarray) -> np.ndarray:
        """The predicted class over the mean of all: what lifts them alike decides nothing."""
        return (np.arange(self.outputs) == output.argmax()) - np.float32(1 / self.outputs)

    @property
    def submission_columns(self) -> list[str]:
        return ["filename", *self.classes]

    def submission(self, prediction: Mapping[str, Any]) -> list[Any]:
        return list(prediction["probabilities"].values())

    def census(self, problem: Problem) -> Exhibit:
        counts = [collections.Counter(names) for names in problem.targets.values()]
        rows: list[Any] = [(name, *(count[name] for count in counts)) for name in self.classes]
        return Table("Photos per class and split", ("class", *problem.targets), rows)

    def exhibits(self, judged: Sequence[Judged]) -> list[Exhibit]:
        outputs, targets = stacked(judged)
        counts = np.zeros((self.outputs, self.outputs), int)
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
        by_class = (np.sort(right[targets[right] == number]) for number in range(self.outputs))
        in_turn = [i for turn in itertools.zip_longest(*by_class) for i in turn if i is not None]

        def captions(shown: Iterable[int]) -> dict[int, Sequence[str]]:
            return {int(i): self.caption(outputs[i], self.classes[targets[i]]) for i in shown}

        wrong = surest_first[~is_right][:_MISTAKES_SHOWN]
        return [
            Gallery("Most confident mistakes", captions(wrong), if_empty="No mistakes."),
            Gallery("Right answers", captions(in_turn[:_RIGHT_SHOWN]), if_empty="None."),
        ]


def _tallies(true: Any, predicted: Any) -> dict[str, Any]:
    """From one-hot classes [B, K], for NumPy and JAX alike."""
    return {"true": true, "predicted": predicted, "hits": true * predicted}
