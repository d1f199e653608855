"""Photos for the report, small enough to embed."""

import base64
import io
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from plantjax.data import cache, decode
from plantjax.data.index import Sample
from plantjax.dataset import Dataset
from plantjax.plan import Plan

_SIDE = 224
_AUGMENTED_SHOWN = 24


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(path: Path) -> str:
    return _embedded(decode.with_short_side(path, _SIDE))


def augmented_samples(plan: Plan, data: Dataset) -> list[tuple[Sample, str]]:
    """Training photos as the model sees them, spread evenly over the list."""
    samples = data.part("train")
    arrays = cache.whole_photos(data.part_photos("train"), plan.canvas)
    rows = np.linspace(0, len(samples) - 1, _AUGMENTED_SHOWN).astype(np.int32)
    inputs = jax.jit(
        lambda *batch: plan.augmenter(jax.random.key(0), *batch),
        compiler_options=dict(plan.network.kernels.compiler_options),
    )(np.arange(len(rows)), arrays["images"][rows], arrays["extents"][rows])
    preprocessing = plan.augmenter.preprocessing
    rgb = np.asarray(inputs) * np.array(preprocessing.std) + np.array(preprocessing.mean)
    pixels = (255 * rgb.clip(0, 1)).round().astype(np.uint8)
    return [(samples[row], _embedded(Image.fromarray(pixels[i]))) for i, row in enumerate(rows)]


def _embedded(photo: Image.Image) -> str:
    photo.thumbnail((_SIDE, _SIDE))
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=85, comment=b"")
    return data_uri("image/jpeg", jpeg.getvalue())
