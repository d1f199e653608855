"""The one image reader, for training, scoring, prediction and reports."""

import contextlib
import io
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from plantjax.errors import UserError

Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Scale = Callable[[int, int], float]  # From a photo's height and width, the scale that is needed.

_SIDEWAYS = {5, 6, 7, 8}  # EXIF orientations that swap height and width.


class UnreadablePhoto(UserError):
    """Says why; the caller knows which photo it was."""


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with explained():
        return Path(path).read_bytes()


def upright_size(encoded: bytes) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with explained(), Image.open(io.BytesIO(encoded)) as photo:
        return _upright_size(photo)


def size(source: Source) -> tuple[int, int]:
    """Height and width, upright."""
    if isinstance(source, np.ndarray):
        return source.shape[0], source.shape[1]
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source).size[::-1]
    return upright_size(source if isinstance(source, bytes) else read_bytes(source))


def read(source: Source, scale: Scale) -> Image.Image:
    """An upright RGB photo. A JPEG is decoded at no more pixels than `scale` calls for."""
    if isinstance(source, np.ndarray):
        return _rgb(_from_array(source))
    if isinstance(source, Image.Image):
        with explained():
            return _rgb(ImageOps.exif_transpose(source))
    if not isinstance(source, str | os.PathLike | bytes):
        raise UnreadablePhoto(
            f"expected a path, an image or an array, not a {type(source).__name__}"
        )
    encoded = source if isinstance(source, bytes) else read_bytes(source)
    with explained():
        photo = Image.open(io.BytesIO(encoded))
        needed = scale(*_upright_size(photo))
        photo.draft("RGB", (math.ceil(photo.width * needed), math.ceil(photo.height * needed)))
        ImageOps.exif_transpose(photo, in_place=True)
        return _rgb(photo)


def with_short_side(source: Source, pixels: float) -> Image.Image:
    """Like `read`, where a short side of `pixels` is enough."""
    return read(source, lambda height, width: pixels / min(height, width))


def _upright_size(photo: Image.Image) -> tuple[int, int]:
    # PNG's own getexif decodes the whole image, and a TIFF's size is upright already.
    orientation = Image.Image.getexif(photo).get(ExifTags.Base.Orientation)
    sideways = orientation in _SIDEWAYS and photo.format != "TIFF"
    return photo.size if sideways else (photo.height, photo.width)


def _from_array(pixels: np.ndarray) -> Image.Image:
    shaped = pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,)) and pixels.size
    if pixels.dtype != np.uint8 or not shaped:
        raise UnreadablePhoto(f"expected uint8 [H, W, 3], got {pixels.dtype} {list(pixels.shape)}")
    return Image.fromarray(pixels)


def _rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith("I;16"):
        # Pillow would clip these to white. Sensors also put 12 bits in 16, which would be black.
        pixels = np.asarray(photo)
        bits = 12 if pixels.max() < 2**12 else 16
        photo = Image.fromarray((pixels >> (bits - 8)).astype(np.uint8))
    elif photo.mode in ("I", "F"):
        raise UnreadablePhoto(
            "signed, 32-bit or float pixels have no known range; save it in 8 bits"
        )
    elif photo.mode == "P":
        photo = photo.convert("RGBA")  # Straight to RGB, a palette's transparency draws a warning.
    return photo if photo.mode == "RGB" else photo.convert("RGB")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto("not an image that Pillow reads; save it as JPEG or PNG") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadablePhoto(getattr(error, "strerror", None) or str(error)) from error
