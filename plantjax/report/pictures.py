"""The report's masks and training samples."""

import functools

import jax
import numpy as np
from PIL import Image

from plantjax import feed, step
from plantjax.arrays import Arrays
from plantjax.data.index import Sample
from plantjax.data.photos import Photo
from plantjax.dataset import Dataset
from plantjax.plan import Plan
from plantjax.preprocessing import IGNORED
from plantjax.thumbnails import SIDE, coloured, embedded

_SAMPLES_SHOWN = 24
_ERROR_COLOURS = np.array([(0, 0, 0), (255, 60, 40), (40, 140, 255), (255, 220, 0)], np.uint8)


def masks(source: Photo, truth: np.ndarray, predicted: np.ndarray) -> list[str]:
    """The photo, the true and the predicted mask [H, W] on it, and where they differ."""
    photo = source.with_short_side(SIDE).resize(truth.shape[::-1], Image.Resampling.BILINEAR)
    wrong = (truth != predicted) & (truth != IGNORED)
    errors = np.select([~wrong, truth == 0, predicted == 0], [0, 1, 2], 3)
    dimmed = Image.fromarray(np.asarray(photo.convert("L").convert("RGB")) // 2)
    both = coloured(photo, truth), coloured(photo, predicted)
    return list(map(embedded, (photo, *both, coloured(dimmed, errors, _ERROR_COLOURS, 255))))


def training_samples(plan: Plan, data: Dataset) -> list[tuple[Sample, list[str]]]:
    """Training photos as the model sees them, spread evenly over the list, each with any mask."""
    samples = data.stored("train")
    rows = plan.train_rows[np.linspace(0, len(plan.train_rows) - 1, _SAMPLES_SHOWN, dtype=int)]
    batch = feed.gather(Arrays(plan, data).pixels("train"), {"rows": rows})
    batch = jax.jit(
        functools.partial(step.model_inputs, plan.augmenter),
        compiler_options=dict(plan.network.kernels.compiler_options),
    )(batch | {"positions": np.arange(len(rows))}, 0, 0)
    preprocessing, shown = plan.augmenter.preprocessing, []
    for row, inputs, target in zip(
        rows, *map(np.asarray, (batch["inputs"], batch["targets"])), strict=True
    ):
        rgb = inputs[..., :3] * np.array(preprocessing.std) + np.array(preprocessing.mean)
        photo = Image.fromarray((255 * rgb.clip(0, 1)).round().astype(np.uint8))
        own = [target] if target.ndim == 2 else np.moveaxis(inputs[..., 3:], 2, 0).astype(np.uint8)
        pictures = [photo, *(coloured(photo, mask) for mask in own)]
        shown.append((samples[row], list(map(embedded, pictures))))
    return shown
