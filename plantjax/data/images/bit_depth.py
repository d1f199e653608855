"""Converts 16-bit images to 8 bits. Cameras and scripts often use only 12 or 8 of the 16."""

import re
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from plantjax.augment.preprocessing import DecodeOptions

_DEPTHS = (8, 12, 16)
_PERCENTILE = 99.9
_OVERRIDE_PERCENTILE = 90  # No highlight or patch of stuck pixels covers a tenth of a photo.
_SWAPPED_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_16_bit(image: Any) -> bool:
    """Whether the image has 16 bits per channel. A colour image must not have been decoded yet."""
    is_grey = image.mode.startswith("I;16") or (image.format == "PPM" and image.mode == "I")
    return is_grey or has_16_bit_colour(image)


def has_16_bit_colour(image: Any) -> bool:
    """Whether the image has 16-bit colour or alpha, and has not been decoded yet."""
    is_undecoded = getattr(image, "fp", None) and image.tile
    return bool(is_undecoded and re.fullmatch(r"(RGBA?|LA);16[BLN]", _raw_mode(image.tile[0].args)))


def used_bits(image: Any) -> int:
    """Returns how many bits a 16-bit image uses (8, 12 or 16), ignoring hot pixels."""
    return _bits_without_hot_pixels(*_colour_and_alpha(image))


def to_8_bit(image: Any, options: DecodeOptions) -> Image.Image:
    """Converts a 16-bit image. Pillow would clip grey to white, and leave 12-bit colour dark."""
    colour, alpha = _colour_and_alpha(image)
    if options.bits:  # A photo that uses more bits than its data set must not turn all white.
        bits = max(options.bits, _bits_without_hot_pixels(colour, alpha, _OVERRIDE_PERCENTILE))
    elif options.ignores_hot_pixels:
        bits = _bits_without_hot_pixels(colour, alpha)
    else:
        bits = _bits_for(colour.max())
    planes = [np.minimum(colour >> (bits - 8), 255)]
    if alpha is not None:
        planes.append(alpha[..., None] >> (_bits_for(alpha.max()) - 8))
    pixels = np.concatenate(planes, axis=2).astype(np.uint8)
    converted = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    converted.info["icc_profile"] = image.info.get("icc_profile")
    return converted


def _bits_for(value: float) -> int:
    return next(bits for bits in _DEPTHS if int(value) < 2**bits)


def _bits_without_hot_pixels(
    colour: np.ndarray, alpha: np.ndarray | None, percentile: float = _PERCENTILE
) -> int:
    level = np.maximum.reduce([colour[..., i] for i in range(colour.shape[2])])
    level = level if alpha is None else level * (alpha > 0)
    if min(level.shape) > 1:  # A hot pixel or line has darker neighbours, however small the image.
        level = np.minimum(level[:-1:2], level[1::2])
        level = np.minimum(level[:, :-1:2], level[:, 1::2])
    return _bits_for(np.percentile(level, percentile, method="lower"))


def _colour_and_alpha(image: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the colour as uint16 [H, W, 1 or 3], and the alpha [H, W] if there is one."""
    if has_16_bit_colour(image):
        values = _decode_16_bits(image)
        if values.shape[2] in (2, 4):
            return values[..., :-1], values[..., -1]
    else:
        values = np.asarray(image).astype(np.uint16)[..., None]
    if (key := image.info.get("transparency")) is None:  # PNG can name one transparent colour.
        return values, None
    return values, (values != np.reshape(key, (1, 1, -1))).any(axis=2) * np.uint16(255)


def _decode_16_bits(image: Any) -> np.ndarray:
    """Decodes uint16 [H, W, C]. Pillow keeps only high bytes, so a second pass reads the low."""
    is_grey, file = _raw_mode(image.tile[0].args).startswith("LA"), image.fp
    high = np.asarray(image).astype(np.uint16) << 8
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2:
        if _bits_without_hot_pixels(high[..., :3], None) < _DEPTHS[-1]:
            raise ValueError(
                "it stores 12-bit channels as separate planes; save it interleaved, or as PNG"
            )
        return high
    reopened = Image.open(file)
    reopened.tile = [tile._replace(args=_low_byte_args(tile.args)) for tile in reopened.tile]
    low = np.asarray(reopened)
    return high[..., ::3] | low[..., 1::2] if is_grey else high | low


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_byte_args(arguments: object) -> tuple[object, ...]:
    """Changes a decoder's arguments to give the low bytes, or all four bytes of grey and alpha."""
    raw_mode = _raw_mode(arguments)
    swapped = (
        "RGBA" if raw_mode.startswith("LA") else raw_mode[:-1] + _SWAPPED_BYTE_ORDER[raw_mode[-1]]
    )
    return (swapped, *arguments[1:]) if isinstance(arguments, tuple) else (swapped,)
