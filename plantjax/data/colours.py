"""Any of Pillow's pixel formats as 8-bit RGB."""

import io
import re
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

_DEPTHS = (8, 12, 16)  # Cameras and scripts put fewer bits in 16, which would look black.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow would clip these to white.
        image = _in_8_bits(np.asarray(image))
    elif image.mode in ("I", "F"):
        raise ValueError("signed, 32-bit or float pixels have no known range; save it in 8 bits")
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        inks, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    elif image.mode == "P":
        image = image.convert("RGBA")  # Straight to RGB, a palette's transparency draws a warning.
    return image if image.mode == "RGB" else image.convert("RGB")


def is_deep(image: Any) -> bool:
    """Whether it has 16-bit colour, and is not yet decoded."""
    is_pending = getattr(image, "fp", None) and image.tile
    return bool(is_pending and re.fullmatch(r"(RGBA?|LA);16[BLN]", _layout(image.tile[0].args)))


def in_full_depth(image: Any) -> Image.Image | None:
    """For an opened image that Pillow would leave too dark, or without a range.

    Of 16-bit colour it keeps only the high bytes, so the low ones are decoded in a second pass.
    """
    if image.format == "PPM" and image.mode == "I":
        return _in_8_bits(np.asarray(image))
    if not is_deep(image):
        return None
    tiles, file = image.tile, image.fp
    high = np.asarray(image)[..., :3]
    if high.max() >= 2 ** (_DEPTHS[1] - 8):
        return None
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2:
        raise ValueError(
            "its channels are planes with 12 bits in 16; save it interleaved, or as PNG"
        )
    again = Image.open(file)
    again.tile = [tile._replace(args=_swapped(tile.args)) for tile in again.tile]
    low = np.asarray(again)
    low = low[..., 1:2] if _layout(tiles[0].args).startswith("LA") else low[..., :3]
    return _in_8_bits(high.astype(np.uint16) << 8 | low)


def _layout(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _swapped(arguments: object) -> tuple[object, ...]:
    """A decoder's arguments, changed to give the low bytes; grey's as the second channel."""
    layout = _layout(arguments)
    swapped = "RGBA" if layout.startswith("LA") else layout[:-1] + _OTHER_ORDER[layout[-1]]
    return (swapped, *arguments[1:]) if isinstance(arguments, tuple) else (swapped,)


def _in_8_bits(pixels: np.ndarray) -> Image.Image:
    bits = next(bits for bits in _DEPTHS if int(pixels.max()) < 2**bits)
    return Image.fromarray((pixels >> (bits - 8)).astype(np.uint8))
