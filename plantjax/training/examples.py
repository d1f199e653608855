"""Training photos as the model sees them, for the report."""

import functools
import math

import jax
import numpy as np
from PIL import Image

from plantjax.data.dataset import Dataset
from plantjax.data.index import Sample
from plantjax.data.masks import drawing
from plantjax.training import feed, step
from plantjax.training.input_arrays import InputArrays
from plantjax.training.plan import Plan

_COUNT = 24


def draw(plan: Plan, data: Dataset) -> list[tuple[Sample, list[Image.Image]]]:
    """Augmented photos from across the training split, each with any target or input mask drawn."""
    samples, preprocessing, examples = data.array_samples("train"), plan.augmenter.preprocessing, []
    rows = plan.train_rows[np.linspace(0, len(plan.train_rows) - 1, _COUNT, dtype=int)]
    batch = _model_inputs(plan, data, rows)
    for row, inputs, target in zip(rows, batch["inputs"], batch["targets"], strict=True):
        rgb = inputs[..., :3] * np.array(preprocessing.std) + np.array(preprocessing.mean)
        view = Image.fromarray((255 * rgb.clip(0, 1)).round().astype(np.uint8))
        drawn = plan.target.draw(view, target)
        if not drawn and plan.initial.segmenter:
            drawn = drawing.overlay(view, inputs[..., 3].astype(np.uint8))
        examples.append((samples[row], [view, drawn] if drawn else [view]))
    return examples


def _model_inputs(plan: Plan, data: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The `inputs` and `targets` of these training rows."""
    arrays = InputArrays(plan, data).pixels("train")
    if augment := plan.host_augmentation:  # Compiled already, for batches of this size.
        size = plan.config.train.batch_size // plan.devices.processes
    else:
        program = jax.jit(
            functools.partial(step.model_inputs, plan.augmenter, plan.target),
            compiler_options=dict(plan.network.kernels.compiler_options),
        )
        size, augment = len(rows), lambda i, batch: program(batch, 0, i)
    chunks = np.resize(rows, (math.ceil(len(rows) / size), size))
    positions = np.arange(size, dtype=np.int32)
    batches = [
        augment(i, feed.gather(arrays, {"rows": chunk, "positions": positions}))
        for i, chunk in enumerate(chunks, plan.gradient_steps.stop)  # So at the full size.
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *batches)
