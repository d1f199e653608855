"""Photos for pages, small enough to embed as data URIs."""

import base64
import io

import numpy as np
from PIL import Image

from plantjax import activation_maps
from plantjax.activation_maps import ActivationMap
from plantjax.data import decode
from plantjax.exhibits import CLASS_COLOURS
from plantjax.preprocessing import IGNORED, Reading

SIDE = 224


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def embedded(photo: Image.Image, side: int = SIDE) -> str:
    photo.thumbnail((side, side))
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=85, comment=b"")
    return data_uri("image/jpeg", jpeg.getvalue())


def of(source: decode.Source, reading: Reading, side: int = SIDE) -> str:
    return embedded(decode.with_short_side(source, side, reading), side)


def with_map(
    source: decode.Source, reading: Reading, activations: ActivationMap | None, side: int = SIDE
) -> list[str]:
    """The photo, and beside it any activation map."""
    if not activations:
        return [of(source, reading, side)]
    photo, heat = activations.on(source, (side, side))
    return [embedded(photo, side), embedded(activation_maps.overlay(photo, heat), side)]


def coloured(
    photo: Image.Image, mask: np.ndarray, colours: np.ndarray = CLASS_COLOURS, opacity: int = 130
) -> Image.Image:
    """With each class of `mask` [H, W] but the background in its colour."""
    cover = Image.fromarray(np.uint8(opacity * ((mask > 0) & (mask != IGNORED))))
    return Image.composite(Image.fromarray(colours[mask]), photo, cover)
