"""Thumbnails that HTML pages embed as data URIs."""

import base64
import io

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import IGNORED, DecodeOptions
from plantjax.data.images import decode
from plantjax.data.images.photos import Photo
from plantjax.data.masks import drawing
from plantjax.runs.explain import activation_maps
from plantjax.runs.explain.activation_maps import ActivationMap

SIDE = 224
# For correct pixels, false positives, false negatives and confused classes.
_ERROR_COLOURS = np.array([(0, 0, 0), (255, 60, 40), (40, 140, 255), (255, 220, 0)], np.uint8)


def data_uri(mime_type: str, content: bytes) -> str:
    return f"data:{mime_type};base64,{base64.b64encode(content).decode()}"


def embedded(photo: Image.Image, side: int = SIDE) -> str:
    photo.thumbnail((side, side))
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=85, comment=b"")
    return data_uri("image/jpeg", jpeg.getvalue())


def from_source(source: decode.Source, decode_options: DecodeOptions, side: int = SIDE) -> str:
    return embedded(decode.with_short_side(source, side, decode_options), side)


def with_map(
    source: decode.Source,
    decode_options: DecodeOptions,
    activations: ActivationMap | None,
    side: int = SIDE,
) -> list[str]:
    """Returns a thumbnail of the photo and, if there is an activation map, one with the map."""
    if not activations:
        return [from_source(source, decode_options, side)]
    photo, heat = activations.project(source, (side, side))
    return [embedded(photo, side), embedded(activation_maps.overlay(photo, heat), side)]


def with_masks(source: Photo, truth: np.ndarray, predicted: np.ndarray) -> list[str]:
    """Returns four thumbnails: the photo, the true and predicted masks [H, W], and the errors."""
    photo = source.with_short_side(SIDE).resize(truth.shape[::-1], Image.Resampling.BILINEAR)
    wrong = (truth != predicted) & (truth != IGNORED)
    errors = np.select([~wrong, truth == 0, predicted == 0], [0, 1, 2], 3)
    dimmed = Image.fromarray(np.asarray(photo.convert("L").convert("RGB")) // 2)
    masks = drawing.overlay(photo, truth), drawing.overlay(photo, predicted)
    return list(
        map(embedded, (photo, *masks, drawing.overlay(dimmed, errors, _ERROR_COLOURS, 255)))
    )
