"""The JAX function that is exported to ONNX, and the metadata that is stored with it."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import VIEWS
from plantjax.models.kernels import XLA_KERNELS
from plantjax.runs.restored_model import RestoredModel
from plantjax.tasks.capabilities import Calibrated

RAW = "raw"  # The output from which a task decodes its prediction.


class Program:
    """Maps uint8 images [B, S, S, 3] to named outputs, running any segmenter first."""

    def __init__(
        self, model: RestoredModel, segmenter: RestoredModel | None, *, one_view: bool
    ) -> None:
        self.model = model.with_kernels(XLA_KERNELS)
        self.segmenter = segmenter.with_kernels(XLA_KERNELS) if segmenter else None
        self._one_view = one_view
        # Both models see the whole photo, so the smaller input can be resized from the larger.
        self.preprocessing = max(
            (model.preprocessing for model in (self.model, self.segmenter) if model),
            key=lambda preprocessing: preprocessing.image_size,
        )

    def views(self, model: RestoredModel) -> str:
        """Names the exported test-time views. Ten-crop is out: the input is already cropped."""
        has_flips = model.manifest.config.data.test_views == "flips"
        return "flips" if has_flips and not self._one_view else "centre"

    def __call__(self, images: jax.Array) -> dict[str, jax.Array]:
        masks, input_masks = {}, None
        if self.segmenter:
            logits = self._outputs(self.segmenter, images, None)
            size = self.model.preprocessing.image_size
            masks = self.segmenter.task.export_outputs(_resized(logits, size))
            input_masks = masks["mask"]
        outputs = self._outputs(self.model, images, input_masks)
        return self.model.task.export_outputs(outputs) | masks | {RAW: outputs}

    def metadata(self) -> dict[str, str]:
        model, preprocessing = self.model, self.preprocessing
        # A counter has no classes of its own.
        classes = model.task.classes or (self.segmenter or model).task.classes
        return {
            "task": model.manifest.config.task,
            "classes": json.dumps(classes),
            "image_size": str(preprocessing.image_size),
            "fit": preprocessing.fit,
            "view_fraction": str(
                preprocessing.view_fraction if preprocessing.fit == "crop" else 1.0
            ),
            "resize_rule": preprocessing.describe(),
            "reading": json.dumps(dataclasses.asdict(preprocessing.reading)),
            "views": self.views(model),
            "temperature": str(
                model.task.temperature if isinstance(model.task, Calibrated) else 1.0
            ),
        }

    def _outputs(
        self, model: RestoredModel, images: jax.Array, input_masks: jax.Array | None
    ) -> jax.Array:
        kind, size = self.views(model), model.preprocessing.image_size
        if size != images.shape[1]:
            images = _resized(images.astype(jnp.float32), size)

        def stack_views(pixels: jax.Array) -> jax.Array:
            views = [view.flipped(pixels, axis=1) for view in VIEWS[kind]]
            return (
                jnp.stack(views, axis=1).reshape(-1, *pixels.shape[1:])
                if len(views) > 1
                else pixels
            )

        images, input_masks = jax.tree.map(stack_views, (images, input_masks))
        return model.merged(model.outputs(model.weights, images, input_masks)[0], kind)


def _resized(x: jax.Array, size: int) -> jax.Array:
    """Resizes like Pillow's bilinear filter: float32 [B, S, S, C] -> [B, size, size, C]."""
    side = x.shape[1]
    if side == size:
        return x
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    weights = np.asarray(identity.resize((size, side), Image.Resampling.BILINEAR))
    resized_width = jnp.matmul(x.transpose(0, 3, 1, 2), weights[None, None])
    return jnp.matmul(weights.T[None, None], resized_width).transpose(0, 2, 3, 1)
