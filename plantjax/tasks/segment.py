"""A class for each pixel. The first class is the background."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import IGNORED, View, resize_mask
from plantjax.core.errors import UserError
from plantjax.core.intervals import RATE
from plantjax.data.dataset import Dataset
from plantjax.data.targets.mask import MaskTarget
from plantjax.tasks import scored_image
from plantjax.tasks.capabilities import Segmenter
from plantjax.tasks.figures import Figure, Masks, Table
from plantjax.tasks.losses import Loss, LossOptions
from plantjax.tasks.metrics import HAS_SCORE, HIGHER, LOSS, Metric, Rows, Sums, column, ratio
from plantjax.tasks.scored_image import ScoredImage
from plantjax.tasks.task import Task

_SCORES = ("iou", "dice")
_WORST_SHOWN = 12
_SHOWN_SIDE = 224


def mean_score(name: str) -> Callable[[Sums], np.ndarray]:
    """The mean over the images that have a score. With none it is 0: nothing has been found."""
    return lambda sums: sums[name] / np.maximum(sums[HAS_SCORE], 1)


class Segment(Task, Segmenter):
    """Outputs are logits [B, S, S, K], and targets are class numbers, uint8 [B, S, S]."""

    target_type = MaskTarget
    metrics: ClassVar = {
        "iou": Metric(mean_score("iou"), HIGHER, RATE._replace(step=0)),
        "dice": Metric(mean_score("dice"), HIGHER, RATE._replace(step=0)),
        "loss": LOSS._replace(range=None),  # Final scores are of full-size masks, with no logits.
    }

    def __init__(self, classes: Sequence[str], **constants: Any) -> None:
        super().__init__(classes, **constants)
        by_class = [f"area_fraction_{name}" for name in classes[1:]] if len(classes) > 2 else []
        self.columns = ["area_pixels", "area_fraction", *by_class]

    @classmethod
    def from_dataset(cls, data: Dataset, options: LossOptions) -> Self:
        pixels = _training_pixels(data)
        if sum(map(bool, pixels.values())) < 2:
            raise UserError(
                "The training masks hold one class only. Check them, and data.mask_kind."
            )
        return cls(list(pixels), loss=options.mask_loss)

    def describe(self) -> str:
        return f"masks of {len(self.classes)} classes"

    def output_shape(self, image_size: int) -> tuple[int, ...]:
        return image_size, image_size, len(self.classes)

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return self._loss(np.ones(len(self.classes), np.float32), 0, outputs, targets)

    def training_loss(self, data: Dataset, options: LossOptions) -> Loss:
        weights = options.class_weights(np.array(list(_training_pixels(data).values())))
        return functools.partial(self._loss, weights, options.label_smoothing)

    def _loss(
        self, class_weights: np.ndarray, smoothing: float, outputs: jax.Array, targets: jax.Array
    ) -> jax.Array:
        """Soft Dice loss, cross-entropy or their sum, over the pixels that are not ignored."""
        logits, truth = self._by_class(outputs, targets)
        log_p, counted = jax.nn.log_softmax(logits, axis=1), truth.sum(axis=1, keepdims=True)
        labels = (1 - smoothing) * truth + smoothing / len(self.classes) * counted
        weight = jnp.sum(truth * class_weights[None, :, None], axis=1, keepdims=True)
        log_likelihood = jnp.sum(weight * labels * log_p, axis=(1, 2))
        cross_entropy = -log_likelihood / counted.sum(axis=(1, 2)).clip(1)
        # Smoothed by adding 1 to numerator and denominator, so a rightly absent class scores 1.
        p, truth = jnp.exp(log_p[:, 1:]) * counted, truth[:, 1:]
        dice = 1 - jnp.mean((2 * (p * truth).sum(2) + 1) / ((p + truth).sum(2) + 1), axis=1)
        losses = {"dice": dice, "cross_entropy": cross_entropy, "both": dice + cross_entropy}
        return losses[self.constants["loss"]]

    def _by_class(self, outputs: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Logits and one-hot truth, each [B, K, pixels], since a short last axis is slow."""
        logits = outputs.reshape(len(outputs), -1, len(self.classes)).swapaxes(1, 2)
        truth = jax.nn.one_hot(targets.reshape(len(targets), -1), len(self.classes), axis=1)
        return jax.lax.optimization_barrier((logits, truth))  # An ignored pixel is in no class.

    def metric_sums(self, outputs: jax.Array, targets: jax.Array) -> Sums:
        logits, truth = self._by_class(outputs, targets)
        predicted = jax.nn.one_hot(logits.argmax(axis=1), len(self.classes), axis=1)
        predicted *= truth.sum(axis=1, keepdims=True)
        sums = _sums((truth * predicted).sum(axis=2), truth.sum(axis=2), predicted.sum(axis=2))
        if self.constants.get("validates_empty"):  # A resumed format-1 run scores empty masks as 1.
            empty = truth.any(axis=(1, 2)) - sums[HAS_SCORE]
            sums |= {name: sums[name] + empty for name in (*_SCORES, HAS_SCORE)}
        return sums

    def row_sums(self, rows: Rows) -> Sums:
        # Format 1 wrote a score of 1 where nothing was true and nothing was predicted.
        is_empty = (column(rows, "area_pixels") == 0) & (column(rows, "iou") == 1)
        scored = 1.0 * (np.array([row["iou"] != "" for row in rows]) & ~is_empty)
        return {name: scored * column(rows, name) for name in _SCORES} | {HAS_SCORE: scored}

    def merge_views(self, outputs: jax.Array, views: Sequence[View]) -> jax.Array:
        upright = [view.flipped(outputs[:, i], axis=1) for i, view in enumerate(views)]
        return jnp.stack(upright, axis=1).mean(axis=1)

    def decode(self, output: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
        return self.measure(self.mask(output, size))

    def mask(self, output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Upsamples the logits, which keeps outlines smooth; a class at a time, to save memory."""
        mask = np.zeros(size, np.uint8)
        best: np.ndarray | float = 0.0
        for number in range(1, len(self.classes)):
            margin = Image.fromarray(output[..., number] - output[..., 0])
            upsampled = np.asarray(margin.resize(size[::-1], Image.Resampling.BILINEAR))
            mask[upsampled > best] = number
            best = np.maximum(best, upsampled) if number + 1 < len(self.classes) else best
        return mask

    def measure(self, mask: np.ndarray) -> dict[str, Any]:
        pixels = Image.fromarray(mask).histogram()  # NumPy would first copy the mask as int64.
        plant = sum(pixels[1:])
        fractions = (round(count / mask.size, 6) for count in (plant, *pixels[1:]))
        return dict(zip(self.columns, [plant, *fractions], strict=False)) | {"mask": mask}

    def export_outputs(self, outputs: jax.Array) -> dict[str, jax.Array]:
        return {"mask": outputs.argmax(axis=3).astype(jnp.uint8)}

    def score(self, output: np.ndarray, target: np.ndarray, size: tuple[int, int]) -> ScoredImage:
        """At the true mask's own size."""
        row = self.decode(output, size)
        mask, classes = row.pop("mask"), len(self.classes)
        pairs = (target.astype(np.uint16) * classes + mask)[target != IGNORED]
        confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
        hits, true, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        sums = {n: one[0] for n, one in _sums(hits[None], true[None], predicted[None]).items()}
        row |= {name: round(float(sums[name]), 6) if sums[HAS_SCORE] else "" for name in _SCORES}
        # A mask that is ignored throughout is not known to be empty.
        is_empty, has_found = bool(true[0] and not true[1:].any()), bool(predicted[1:].any())
        remarks = {
            "empty_and_nothing_found": is_empty and not has_found,
            "empty_with_false_find": is_empty and has_found,
        }
        return ScoredImage(sums, row, _reduced(mask), _reduced(target), remarks)

    def figures(self, images: Sequence[ScoredImage]) -> list[Figure]:
        sums = scored_image.total(images)
        hits, true, predicted = sums["hits"], sums["true"], sums["predicted"]
        columns = ratio(hits, true + predicted - hits), ratio(hits, predicted), ratio(hits, true)
        rows = list(zip(self.classes, *(column.tolist() for column in columns), strict=True))
        scored = (i for i, image in enumerate(images) if image.sums[HAS_SCORE])
        worst = sorted(scored, key=lambda i: images[i].sums["iou"])[:_WORST_SHOWN]
        masks = {
            i: (images[i].target, images[i].output, f"IoU {images[i].sums['iou']:.3f}")
            for i in worst
        }
        header = ("class", "IoU", "precision", "recall")
        return [
            Table("Scores per class, over all pixels", header, rows),
            Masks("Worst masks first", self.classes, masks),
        ]


def _training_pixels(data: Dataset) -> dict[str, int]:
    assert isinstance(data.target, MaskTarget)
    return data.target.pixel_counts(data.photos_of(data.samples_in("train")))


def _reduced(mask: np.ndarray) -> np.ndarray:
    scale = min(_SHOWN_SIDE / max(mask.shape), 1)
    height, width = (max(round(side * scale), 1) for side in mask.shape)
    return resize_mask(mask, (height, width))


def _sums(hits: Any, true: Any, predicted: Any) -> Sums:
    """From numbers of pixels by image and class [B, K], as NumPy or JAX arrays.

    An image's score is the mean over the foreground classes that are true or predicted in it. If
    there are none it has no score, and its `HAS_SCORE` is 0.
    """
    both, sizes = hits[:, 1:], (true + predicted)[:, 1:]
    present = (sizes > 0).sum(axis=1)
    scores = {"iou": both / (sizes - both).clip(1), "dice": 2 * both / sizes.clip(1)}
    means = {name: score.sum(axis=1) / present.clip(1) for name, score in scores.items()}
    scored = 1.0 * (present > 0)
    return means | {HAS_SCORE: scored, "hits": hits, "true": true, "predicted": predicted}
