"""Converts any of Pillow's pixel formats to 8-bit sRGB, as an image viewer would show it."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

from plantjax.augment.preprocessing import DecodeOptions
from plantjax.data.images import bit_depth


def rgb(image: Image.Image, options: DecodeOptions) -> Image.Image:
    """Returns RGB, possibly `image` itself, without metadata that a second read would reapply."""
    if bit_depth.is_16_bit(image):
        image = bit_depth.to_8_bit(image, options)
    elif image.mode in ("I", "F"):
        raise ValueError("signed, 32-bit or float pixels have no known range; save it in 8 bits")
    image.load()  # Decoding needs the metadata, which is cleared below.
    profile, alpha = image.info.get("icc_profile"), None
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("L", "LA") else "RGB"
    if image.has_transparency_data or image.mode == "P":
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if (
        profile
        and (options.to_srgb or mode == "CMYK")
        and (transform := _srgb_transform(profile, mode))
    ):
        image = transform.apply(_in_mode(image, mode))
    image = _in_mode(image, "RGB")
    if alpha and options.on_black and alpha.getextrema() != (255, 255):
        image = Image.composite(image, Image.new("RGB", image.size), alpha)
    # Pillow's WebP reader fails on each later use of an image that has lost its timestamp.
    image.info = {key: value for key, value in image.info.items() if key == "timestamp"}
    return image


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@functools.lru_cache(maxsize=32)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns None for a profile that changes nothing, or is broken and so ignored by viewers."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    cube = np.stack(np.meshgrid(*[np.arange(0, 256, 15, dtype=np.uint8)] * 3), axis=-1)
    sample = Image.fromarray(cube.reshape(1, -1, 3)).convert(mode)
    change = np.asarray(transform.apply(sample), int) - np.asarray(sample.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
