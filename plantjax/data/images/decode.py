"""The one image reader, for training, scoring, prediction, reports and the web app."""

import contextlib
import dataclasses
import io
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import pi_heif
from PIL import ExifTags, Image

from plantjax.augment.preprocessing import DEFAULT_DECODING, DecodeOptions
from plantjax.core.errors import UserError
from plantjax.data.images import bit_depth, colours, tiffs

Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Scale = Callable[[int, int], float]  # Maps a photo's height and width to the scale it is needed at.

_MAX_PIXELS = 120_000_000
_TOO_LARGE = f"it has more than {_MAX_PIXELS // 10**6} megapixels; reduce it, or cut it up"
# Pillow supports more formats, but runs external programs for some of them.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF", "BMP", "GIF", "PPM", "JPEG2000")
_TRANSPOSES = {  # The transpose that makes an image upright, by EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A JPEG is decoded at least this much larger than it is needed. At just that size it would miss
# the resize's filter, and be 40% sharper than a PNG of the same pixels.
_HEADROOM = 1.25
_PNG_TAIL_BYTES = 70_000  # EXIF holds 64 kB at most.
_RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf")
_load_lock = threading.Lock()

pi_heif.register_heif_opener()
# Pillow warns of sizes that are within our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadablePhoto(UserError):
    """Gives only the reason. The caller adds the photo's name."""


class NamedBytes(bytes):
    """A file's content together with its name, which is needed to recognise a RAW file."""

    name: str

    def __new__(cls, content: bytes, name: str = "") -> Self:
        named = super().__new__(cls, content)
        named.name = name
        return named


class Header(NamedTuple):
    size: tuple[int, int]  # Height and width, upright.
    orientation: int  # The EXIF tag: 1 is upright, and 5 to 8 swap height and width.


def read(source: Source, scale: Scale, reading: DecodeOptions = DEFAULT_DECODING) -> Image.Image:
    """Returns an upright RGB photo. A JPEG is decoded at reduced size if `scale` allows it."""
    return read_with_size(source, scale, reading)[0]


def read_with_size(
    source: Source, scale: Scale, reading: DecodeOptions
) -> tuple[Image.Image, tuple[int, int]]:
    """Like `read`, but also returns the height and width of the full-size photo."""
    if isinstance(source, Image.Image):
        source = _bytes_if_16_bit(source)
    if isinstance(source, np.ndarray | Image.Image):
        with _as_unreadable():
            photo = colours.rgb(_upright_copy(source), reading)
        return photo, (photo.height, photo.width)
    with opened(source) as (photo, header):
        needed = scale(*header.size) * (_HEADROOM if reading.reduces_faithfully else 1)
        least = math.ceil(photo.width * needed), math.ceil(photo.height * needed)
        _, filled = photo.draft("RGB", least) or (None, (0, 0, *photo.size))
        pixels = colours.rgb(photo, reading)
        # A partly filled last row or column would stretch the photo. Lanczos leaves it as sharp.
        if reading.reduces_faithfully and filled[2:] != pixels.size:
            pixels = pixels.resize(pixels.size, Image.Resampling.LANCZOS, filled)
        return upright(photo, header, pixels), header.size


def preview(source: Source, scale: Scale, reading: DecodeOptions) -> Image.Image:
    """Like `read` but faster, for a picture that no model sees."""
    return read(source, scale, dataclasses.replace(reading, reduces_faithfully=False))


def with_short_side(
    source: Source, pixels: float, reading: DecodeOptions = DEFAULT_DECODING
) -> Image.Image:
    """A `preview` that needs a short side of only `pixels`."""
    return preview(source, lambda height, width: pixels / min(height, width), reading)


def is_raw(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(_RAW_SUFFIXES)


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with _as_unreadable():
        return Path(path).read_bytes()


@contextlib.contextmanager
def opened(
    source: str | os.PathLike[str] | bytes, *, is_photo: bool = True
) -> Iterator[tuple[Image.Image, Header]]:
    """Opens an image without decoding it. An error in the block becomes an `UnreadablePhoto`."""
    with opened_file(source) as file:
        yield open_image(file, is_photo=is_photo)


@contextlib.contextmanager
def opened_file(source: str | os.PathLike[str] | bytes) -> Iterator[Any]:
    if not isinstance(source, str | os.PathLike | bytes):
        raise UnreadablePhoto(
            f"expected a path, an image or an array, not a {type(source).__name__}"
        )
    with (
        _as_unreadable(),
        io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,
    ):
        if not file.seek(0, os.SEEK_END):
            raise UnreadablePhoto("the file is empty")
        if is_raw(getattr(source, "name", "") if isinstance(source, bytes) else source):
            raise UnreadablePhoto(tiffs.RAW)  # Pillow would silently read the embedded preview.
        yield file


def open_image(file: BinaryIO, *, is_photo: bool = True) -> tuple[Image.Image, Header]:
    """Checks the file's format and size, and returns the undecoded image with its header."""
    tiffs.check(file, needs_range=is_photo)
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > _MAX_PIXELS:
        raise UnreadablePhoto(_TOO_LARGE)
    return image, _read_header(image, file)


def upright(stored: Image.Image, header: Header, pixels: Image.Image | None = None) -> Image.Image:
    """Decodes an `opened` image, or takes its converted `pixels`, and applies its orientation."""
    pixels = pixels or stored
    pixels.load()
    return pixels if stored.format == "TIFF" else apply_orientation(pixels, header.orientation)


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TRANSPOSES[orientation]) if orientation in _TRANSPOSES else image


def _read_header(image: Image.Image, file: BinaryIO) -> Header:
    if image.format == "PNG":  # EXIF may follow the pixel data, where only decoding finds it.
        file.seek(max(file.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES, 0))
        if "exif" not in image.info and b"eXIf" in file.read():
            image.info["exif"] = Image.open(file).getexif().tobytes()
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    orientation = int(tag) if tag in _TRANSPOSES else 1
    is_sideways = orientation >= 5 and image.format != "TIFF"  # Pillow rotates TIFFs itself.
    return Header(image.size if is_sideways else (image.height, image.width), orientation)


def _bytes_if_16_bit(image: Any) -> Image.Image | bytes:
    """Returns the file's bytes for 16-bit colour, of which Pillow would keep only the high byte."""
    with _load_lock:
        if not bit_depth.has_16_bit_colour(image):
            return image
        image.fp.seek(0)
        return image.fp.read()


def _upright_copy(source: np.ndarray | Image.Image) -> Image.Image:
    """Returns an upright copy, so that the caller's image is never modified."""
    if isinstance(source, Image.Image):
        with _load_lock:  # Two threads may be given one image that has not been read yet.
            source.load()
            if not source.width * source.height:
                raise UnreadablePhoto("the image has no pixels")
            orientation = source.getexif().get(ExifTags.Base.Orientation, 1)
        return apply_orientation(source.copy(), orientation)
    has_image_shape = source.ndim >= 2 and source.shape[2:] in ((), (3,), (4,)) and source.size
    if source.dtype != np.uint8 or not has_image_shape:
        raise UnreadablePhoto(f"expected uint8 [H, W, 3], got {source.dtype} {list(source.shape)}")
    return Image.fromarray(source)


@contextlib.contextmanager
def _as_unreadable() -> Iterator[None]:
    """Turns any decoding error into an `UnreadablePhoto` with a plain reason."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto("it is damaged, or not an image; save it as JPEG or PNG") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadablePhoto(_TOO_LARGE) from error
    except Exception as error:  # On a damaged file, the decoders raise errors of many kinds.
        reason = getattr(error, "strerror", None) or str(error).strip()
        raise UnreadablePhoto(reason or "it is damaged, or has been closed") from error
