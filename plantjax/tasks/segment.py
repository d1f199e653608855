"""A class for each pixel. The first class is the background."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from plantjax.errors import UserError
from plantjax.exhibits import Exhibit, Masks, Table
from plantjax.preprocessing import IGNORED, resized_mask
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
    summed,
)
from plantjax.uncertainty import RATE

_SCORES = ("iou", "dice")
_WORST_SHOWN = 12
_SHOWN_SIDE = 224


class Segment(Task):
    """Outputs are logits [B, S, S, K]; `at_size` makes one a mask, uint8 [H, W], like a target."""

    target_kind = "mask"
    target_columns = MASK_COLUMNS
    metric_signs: ClassVar = {"iou": 1, "dice": 1, "loss": -1}
    metric_ranges: ClassVar = dict.fromkeys(_SCORES, RATE._replace(grain=0))
    per_pixel = sees_whole_photo = True

    @classmethod
    def posed(cls, problem: Problem) -> Self:
        pixels = problem.pixels["train"]
        if sum(map(bool, pixels.values())) < 2:
            raise UserError(
                "The training masks hold one class only. Check them, and data.mask_kind."
            )
        return cls(list(pixels), loss=problem.mask_loss)

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def prediction_columns(self) -> list[str]:
        each = self.classes[1:] if self.outputs > 2 else ()
        return ["area_pixels", "area_fraction", *(f"area_fraction_{name}" for name in each)]

    def describe(self) -> str:
        return f"masks of {self.outputs} classes"

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return self._loss(np.ones(self.outputs, np.float32), 0, outputs, targets)

    def objective(self, problem: Problem) -> Objective:
        weights = problem.class_weights(np.array(list(problem.pixels["train"].values())))
        return functools.partial(self._loss, weights, problem.label_smoothing)

    def _loss(
        self, weights: np.ndarray, smoothing: float, outputs: jax.Array, targets: jax.Array
    ) -> jax.Array:
        logits, truth = self._planes(outputs, targets)
        log_p, counted = jax.nn.log_softmax(logits, axis=1), truth.sum(axis=1, keepdims=True)
        labels = (1 - smoothing) * truth + smoothing / self.outputs * counted
        weight = jnp.sum(truth * weights[None, :, None], axis=1, keepdims=True)
        cross_entropy = -jnp.sum(weight * labels * log_p, axis=(1, 2)) / counted.sum(
            axis=(1, 2)
        ).clip(1)
        # The added pixel makes an absent class score 1 once none of it is predicted.
        p, truth = jnp.exp(log_p[:, 1:]) * counted, truth[:, 1:]
        dice = 1 - jnp.mean((2 * (p * truth).sum(2) + 1) / ((p + truth).sum(2) + 1), axis=1)
        losses = {"dice": dice, "cross_entropy": cross_entropy, "both": dice + cross_entropy}
        return losses[self.facts["loss"]]

    def _planes(self, outputs: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Logits and one-hot truth, each [B, K, pixels]: a few classes do not fill a vector."""
        logits = outputs.reshape(len(outputs), -1, self.outputs).swapaxes(1, 2)
        truth = jax.nn.one_hot(targets.reshape(len(targets), -1), self.outputs, axis=1)
        return jax.lax.optimization_barrier((logits, truth))  # An ignored pixel is in no class.

    def tallies(self, outputs: jax.Array, targets: jax.Array) -> dict[str, jax.Array]:
        logits, truth = self._planes(outputs, targets)
        predicted = jax.nn.one_hot(logits.argmax(axis=1), self.outputs, axis=1)
        predicted *= truth.sum(axis=1, keepdims=True)
        shares = _shares((truth * predicted).sum(axis=2), truth.sum(axis=2), predicted.sum(axis=2))
        if self.facts.get("validates_empty"):  # A run of format 1, whose epochs must rank alike.
            empty = truth.any(axis=(1, 2)) - shares["labelled"]
            shares |= {name: shares[name] + empty for name in (*_SCORES, "labelled")}
        return shares

    def row_tallies(self, rows: Rows) -> dict[str, np.ndarray]:
        # Older runs wrote a score of 1 where nothing was true and nothing was predicted.
        is_empty = (column(rows, "area_pixels") == 0) & (column(rows, "iou") == 1)
        scored = 1.0 * (np.array([row["iou"] != "" for row in rows]) & ~is_empty)
        return {name: scored * column(rows, name) for name in _SCORES} | {"labelled": scored}

    def summarise(self, sums: Sums) -> dict[str, np.ndarray]:
        """0 where no image has a score: nothing then shows that the model finds anything."""
        return {name: sums[name] / np.maximum(sums["labelled"], 1) for name in _SCORES}

    def remarks(self, judged: Sequence[Judged]) -> dict[str, int]:
        # A mask that is ignored throughout is not known to be empty.
        found = [
            bool(one.shares["predicted"][1:].any())
            for one in judged
            if one.shares["true"][0] and not one.shares["true"][1:].any()
        ]
        return {
            "empty_and_nothing_found": found.count(False),
            "empty_with_false_find": found.count(True),
        }

    def merge_views(self, outputs: jax.Array) -> jax.Array:
        return outputs.mean(axis=1)

    def exported(self, outputs: jax.Array) -> dict[str, jax.Array]:
        return {"mask": outputs.argmax(axis=3).astype(jnp.uint8)}

    def at_size(self, output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Logits are enlarged, not the mask, for smooth outlines; a class at a time, for memory."""
        mask, best = np.zeros(size, np.uint8), np.float32(0)
        for number in range(1, self.outputs):
            lead = Image.fromarray(output[..., number] - output[..., 0])
            enlarged = np.asarray(lead.resize(size[::-1], Image.Resampling.BILINEAR))
            mask[enlarged > best] = number
            best = np.maximum(best, enlarged) if number + 1 < self.outputs else best
        return mask

    def judge(self, output: np.ndarray, target: np.ndarray) -> Judged:
        kinds = self.outputs
        pairs = (target.astype(np.uint16) * kinds + output)[target != IGNORED]
        confusion = np.bincount(pairs, minlength=kinds**2).reshape(kinds, kinds)
        counts = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        shares = {name: share[0] for name, share in _shares(*(c[None] for c in counts)).items()}
        shares["area"] = np.array(_histogram(output))
        scale = min(_SHOWN_SIDE / max(target.shape), 1)
        height, width = (max(round(side * scale), 1) for side in target.shape)
        return Judged(shares, *(resized_mask(mask, (height, width)) for mask in (output, target)))

    def decode(self, output: np.ndarray) -> dict[str, Any]:
        return self._areas(_histogram(output)) | {"mask": output}

    def scored_row(self, judged: Judged) -> dict[str, Any]:
        shares = judged.shares
        scores = {
            name: round(float(shares[name]), 6) if shares["labelled"] else "" for name in _SCORES
        }
        return self._areas(shares["area"].tolist()) | scores

    def _areas(self, pixels: list[int]) -> dict[str, Any]:
        plant = sum(pixels[1:])
        fractions = (round(count / sum(pixels), 6) for count in (plant, *pixels[1:]))
        return dict(zip(self.prediction_columns, [plant, *fractions], strict=False))

    def census(self, problem: Problem) -> Exhibit:
        parts = list(problem.pixels.values())
        rows: list[Any] = [
            (name, *(part[name] / max(sum(part.values()), 1) for part in parts))
            for name in self.classes
        ]
        return Table("Share of the pixels per class and split", ("class", *problem.pixels), rows)

    def exhibits(self, judged: Sequence[Judged]) -> list[Exhibit]:
        sums = summed(judged)
        hits, true, predicted = sums["hits"], sums["true"], sums["predicted"]
        columns = ratio(hits, true + predicted - hits), ratio(hits, predicted), ratio(hits, true)
        rows = list(zip(self.classes, *(column.tolist() for column in columns), strict=True))
        labelled = (i for i, one in enumerate(judged) if one.shares["labelled"])
        worst = sorted(labelled, key=lambda i: judged[i].shares["iou"])[:_WORST_SHOWN]
        masks = {
            i: (judged[i].target, judged[i].output, f"IoU {judged[i].shares['iou']:.3f}")
            for i in worst
        }
        return [
            Table(
                "Scores per class, over all pixels", ("class", "IoU", "precision", "recall"), rows
            ),
            Masks("Worst masks first", self.classes, masks),
        ]


def _histogram(mask: np.ndarray) -> list[int]:
    return Image.fromarray(mask).histogram()  # NumPy's would first copy it at eight times the size.


def _shares(hits: Any, true: Any, predicted: Any) -> dict[str, Any]:
    """From pixels by image and class [B, K], for NumPy and JAX alike.

    An image's score is the mean over the foreground classes that it has or is said to have. If
    there are none it has no score, and `labelled`, which counts the scores, is 0.
    """
    both, sizes = hits[:, 1:], (true + predicted)[:, 1:]
    present = (sizes > 0).sum(axis=1)
    scores = {"iou": both / (sizes - both).clip(1), "dice": 2 * both / sizes.clip(1)}
    means = {name: score.sum(axis=1) / present.clip(1) for name, score in scores.items()}
    labelled = 1.0 * (present > 0)
    return means | {"labelled": labelled, "hits": hits, "true": true, "predicted": predicted}
