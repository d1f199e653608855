"""16-bit images, in which cameras and scripts often use only 12 or 8 of the bits."""

import re
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from plantjax.augment.preprocessing import DecodeOptions

DEPTHS = (8, 12, 16)
_PERCENTILE = 99.9
_OVERRULING_PERCENTILE = 90  # No highlight or stuck patch is this large.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(image: Any) -> bool:
    """Whether it has 16 bits to a value. It must not have been decoded, unless it is grey."""
    is_grey = image.mode.startswith("I;16") or (image.format == "PPM" and image.mode == "I")
    return is_grey or has_deep_colour(image)


def has_deep_colour(image: Any) -> bool:
    """Whether it has 16-bit colour or alpha, and is not yet decoded."""
    is_pending = getattr(image, "fp", None) and image.tile
    return bool(is_pending and re.fullmatch(r"(RGBA?|LA);16[BLN]", _layout(image.tile[0].args)))


def used_bits(image: Any) -> int:
    """Which of DEPTHS an image that `is_deep` needs, whatever its hot pixels."""
    return _bits_without_hot_pixels(*_values(image))


def in_8_bits(image: Any, reading: DecodeOptions) -> Image.Image:
    """Of an image that `is_deep`. Pillow would clip grey to white, and leave 12-bit colour dark."""
    colour, alpha = _values(image)
    if reading.bits:  # A photo from a deeper camera than the data set's would be all white.
        bits = max(reading.bits, _bits_without_hot_pixels(colour, alpha, _OVERRULING_PERCENTILE))
    elif reading.ignores_hot_pixels:
        bits = _bits_without_hot_pixels(colour, alpha)
    else:
        bits = _bits_for(colour.max())
    planes = [np.minimum(colour >> (bits - 8), 255)]
    if alpha is not None:
        planes.append(alpha[..., None] >> (_bits_for(alpha.max()) - 8))
    pixels = np.concatenate(planes, axis=2).astype(np.uint8)
    shallow = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    shallow.info["icc_profile"] = image.info.get("icc_profile")
    return shallow


def _bits_for(value: float) -> int:
    return next(bits for bits in DEPTHS if int(value) < 2**bits)


def _bits_without_hot_pixels(
    colour: np.ndarray, alpha: np.ndarray | None, percentile: float = _PERCENTILE
) -> int:
    level = np.maximum.reduce([colour[..., i] for i in range(colour.shape[2])])
    level = level if alpha is None else level * (alpha > 0)
    if min(level.shape) > 1:  # A hot pixel or line has darker neighbours, however small the image.
        level = np.minimum(level[:-1:2], level[1::2])
        level = np.minimum(level[:, :-1:2], level[:, 1::2])
    return _bits_for(np.percentile(level, percentile, method="lower"))


def _values(image: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Colour uint16 [H, W, 1 or 3], and any alpha [H, W]."""
    if has_deep_colour(image):
        values = _both_bytes(image)
        if values.shape[2] in (2, 4):
            return values[..., :-1], values[..., -1]
    else:
        values = np.asarray(image).astype(np.uint16)[..., None]
    if (clear := image.info.get("transparency")) is None:  # PNG can name one transparent colour.
        return values, None
    return values, (values != np.reshape(clear, (1, 1, -1))).any(axis=2) * np.uint16(255)


def _both_bytes(image: Any) -> np.ndarray:
    """uint16 [H, W, C]. Pillow keeps only the high bytes, so a second pass decodes the low ones."""
    is_grey, file = _layout(image.tile[0].args).startswith("LA"), image.fp
    high = np.asarray(image).astype(np.uint16) << 8
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2:
        if _bits_without_hot_pixels(high[..., :3], None) < DEPTHS[-1]:
            raise ValueError(
                "its channels are planes with 12 bits in 16; save it interleaved, or as PNG"
            )
        return high
    again = Image.open(file)
    again.tile = [tile._replace(args=_swapped(tile.args)) for tile in again.tile]
    low = np.asarray(again)
    return high[..., ::3] | low[..., 1::2] if is_grey else high | low


def _layout(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _swapped(arguments: object) -> tuple[object, ...]:
    """A decoder's arguments, changed to give the low bytes; for grey, all four bytes."""
    layout = _layout(arguments)
    swapped = "RGBA" if layout.startswith("LA") else layout[:-1] + _OTHER_ORDER[layout[-1]]
    return (swapped, *arguments[1:]) if isinstance(arguments, tuple) else (swapped,)
