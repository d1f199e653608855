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
from plantjax.arrays import Arrays
from plantjax.data import decode
from plantjax.data.index import Sample
from plantjax.dataset import Dataset
from plantjax.exhibits import CLASS_COLOURS
from plantjax.plan import Plan
from plantjax.preprocessing import IGNORED

_SIDE = 224
_SAMPLES_SHOWN = 24
_ERROR_COLOURS = np.array([(0, 0, 0), (255, 60, 40), (40, 140, 255), (255, 220, 0)], np.uint8)


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(path: Path, side: int = _SIDE) -> str:
    return _embedded(decode.with_short_side(path, side), side)


def thumbnails(path: Path, activations: ActivationMap | None) -> list[str]:
    """The photo, and beside it any activation map."""
    if not activations:
        return [thumbnail(path)]
    photo, heat = activations.on(path, (_SIDE, _SIDE))
    return [_embedded(photo), _embedded(activation_maps.overlay(photo, heat))]


def masks(path: Path, truth: np.ndarray, predicted: np.ndarray) -> list[str]:
    """The photo, the true and the predicted mask [H, W] on it, and where they differ."""
    photo = decode.with_short_side(path, _SIDE).resize(truth.shape[::-1], Image.Resampling.BILINEAR)
    wrong = (truth != predicted) & (truth != IGNORED)
    errors = np.select([~wrong, truth == 0, predicted == 0], [0, 1, 2], 3)
    dimmed = Image.fromarray(np.asarray(photo.convert("L").convert("RGB")) // 2)
    coloured = _coloured(photo, truth), _coloured(photo, predicted)
    return list(map(_embedded, (photo, *coloured, _coloured(dimmed, errors, _ERROR_COLOURS, 255))))


def _coloured(
    photo: Image.Image, mask: np.ndarray, colours: np.ndarray = CLASS_COLOURS, opacity: int = 130
) -> Image.Image:
    cover = Image.fromarray(np.uint8(opacity * ((mask > 0) & (mask != IGNORED))))
    return Image.composite(Image.fromarray(colours[mask]), photo, cover)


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
        pictures = [photo, *(_coloured(photo, mask) for mask in own)]
        shown.append((samples[row], list(map(_embedded, pictures))))
    return shown


def _embedded(photo: Image.Image, side: int = _SIDE) -> str:
    photo.thumbnail((side, side))
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=85, comment=b"")
    return data_uri("image/jpeg", jpeg.getvalue())
