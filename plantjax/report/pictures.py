"""Photos for the report, small enough to embed."""

import base64
import functools
import io
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from plantjax import activation_maps, feed, step
from plantjax.activation_maps import ActivationMap
from plantjax.data import decode
from plantjax.data.index import Sample
from plantjax.dataset import Dataset
from plantjax.plan import Plan

_SIDE = 224
_SAMPLES_SHOWN = 24


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def thumbnails(path: Path, activations: ActivationMap | None) -> list[str]:
    """The photo, and beside it any activation map."""
    if not activations:
        return [_embedded(decode.with_short_side(path, _SIDE))]
    photo, heat = activations.on(path, (_SIDE, _SIDE))
    return [_embedded(photo), _embedded(activation_maps.overlay(photo, heat))]


def training_samples(plan: Plan, data: Dataset) -> list[tuple[Sample, str]]:
    """Training photos as the model sees them, spread evenly over the list."""
    samples = data.part("train")
    rows = np.linspace(0, len(samples) - 1, _SAMPLES_SHOWN).astype(np.int32)
    batch = feed.gather(plan.training_photos(data.part_photos("train")), {"rows": rows})
    inputs = jax.jit(
        functools.partial(step.model_inputs, plan.augmenter),
        compiler_options=dict(plan.network.kernels.compiler_options),
    )(batch | {"positions": np.arange(len(rows)), "targets": None}, 0, 0)["inputs"]
    preprocessing = plan.augmenter.preprocessing
    rgb = np.asarray(inputs) * np.array(preprocessing.std) + np.array(preprocessing.mean)
    pixels = (255 * rgb.clip(0, 1)).round().astype(np.uint8)
    return [(samples[row], _embedded(Image.fromarray(pixels[i]))) for i, row in enumerate(rows)]


def _embedded(photo: Image.Image) -> str:
    photo.thumbnail((_SIDE, _SIDE))
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=85, comment=b"")
    return data_uri("image/jpeg", jpeg.getvalue())
