"""The one image reader, for training, scoring, prediction, reports and the page."""

import contextlib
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
Scale = Callable[[int, int], float]  # From a photo's height and width, the scale that is needed.

MOST_PIXELS = 120_000_000
_TOO_LARGE = f"it has more than {MOST_PIXELS // 10**6} megapixels; reduce it, or cut it up"
# Pillow knows more, but for some it starts other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF", "BMP", "GIF", "PPM", "JPEG2000")
_TURNS = {  # By EXIF orientation, what makes an image upright.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG_TAIL_BYTES = 70_000  # EXIF holds 64 kB at most.
_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf")
_loading = threading.Lock()

pi_heif.register_heif_opener()
# Pillow warns of sizes that are within our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadablePhoto(UserError):
    """Says why; the caller knows which photo it was."""


class NamedBytes(bytes):
    """A file's content, with the name by which a RAW file is known."""

    name: str

    def __new__(cls, content: bytes, name: str = "") -> Self:
        named = super().__new__(cls, content)
        named.name = name
        return named


class Header(NamedTuple):
    size: tuple[int, int]  # Height and width, upright.
    orientation: int  # EXIF's: 1 is upright, and from 5 on height and width are swapped.


def read(source: Source, scale: Scale, reading: DecodeOptions = DEFAULT_DECODING) -> Image.Image:
    """An upright RGB photo. A JPEG is decoded at no more pixels than `scale` calls for."""
    return read_with_size(source, scale, reading)[0]


def read_with_size(
    source: Source, scale: Scale, reading: DecodeOptions
) -> tuple[Image.Image, tuple[int, int]]:
    """Like `read`, with the height and width of the full-size photo."""
    if isinstance(source, Image.Image):
        source = _file_if_deep(source)
    if isinstance(source, np.ndarray | Image.Image):
        with explained():
            photo = colours.rgb(_in_memory(source), reading)
        return photo, (photo.height, photo.width)
    with opened(source) as (photo, header):
        needed = scale(*header.size)
        photo.draft("RGB", (math.ceil(photo.width * needed), math.ceil(photo.height * needed)))
        return upright(photo, header, colours.rgb(photo, reading)), header.size


def with_short_side(
    source: Source, pixels: float, reading: DecodeOptions = DEFAULT_DECODING
) -> Image.Image:
    """Like `read`, where a short side of `pixels` is enough."""
    return read(source, lambda height, width: pixels / min(height, width), reading)


def is_raw(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(_RAW)


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with explained():
        return Path(path).read_bytes()


@contextlib.contextmanager
def opened(
    source: str | os.PathLike[str] | bytes, *, is_photo: bool = True
) -> Iterator[tuple[Image.Image, Header]]:
    """The image as it is stored, not yet decoded. Whatever fails within is the file's fault."""
    with opened_file(source) as file:
        yield identified(file, is_photo=is_photo)


@contextlib.contextmanager
def opened_file(source: str | os.PathLike[str] | bytes) -> Iterator[Any]:
    if not isinstance(source, str | os.PathLike | bytes):
        raise UnreadablePhoto(
            f"expected a path, an image or an array, not a {type(source).__name__}"
        )
    with (
        explained(),
        io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,
    ):
        if not file.seek(0, os.SEEK_END):
            raise UnreadablePhoto("the file is empty")
        if is_raw(getattr(source, "name", "") if isinstance(source, bytes) else source):
            raise UnreadablePhoto(tiffs.RAW)  # Pillow would take its preview.
        yield file


def identified(file: BinaryIO, *, is_photo: bool = True) -> tuple[Image.Image, Header]:
    tiffs.check(file, needs_range=is_photo)
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MOST_PIXELS:
        raise UnreadablePhoto(_TOO_LARGE)
    return image, _header(image, file)


def upright(stored: Image.Image, header: Header, pixels: Image.Image | None = None) -> Image.Image:
    """An `opened` image, or other `pixels` for it, decoded and turned."""
    pixels = pixels or stored
    pixels.load()
    return pixels if stored.format == "TIFF" else turned(pixels, header.orientation)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _header(image: Image.Image, file: BinaryIO) -> Header:
    if image.format == "PNG":  # Its tags can follow the pixels, where only decoding finds them.
        file.seek(max(file.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES, 0))
        if "exif" not in image.info and b"eXIf" in file.read():
            image.info["exif"] = Image.open(file).getexif().tobytes()
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    orientation = int(tag) if tag in _TURNS else 1
    is_sideways = orientation >= 5 and image.format != "TIFF"  # Pillow turns a TIFF by itself.
    return Header(image.size if is_sideways else (image.height, image.width), orientation)


def _file_if_deep(image: Any) -> Image.Image | bytes:
    """Pillow would decode 16-bit colour to its high bytes, so that is read from its file."""
    with _loading:
        if not bit_depth.has_deep_colour(image):
            return image
        image.fp.seek(0)
        return image.fp.read()


def _in_memory(source: np.ndarray | Image.Image) -> Image.Image:
    """Upright, and never the caller's own image."""
    if isinstance(source, Image.Image):
        with _loading:  # Two threads may be given one image that has not been read yet.
            source.load()
            if not source.width * source.height:
                raise UnreadablePhoto("the image has no pixels")
            orientation = source.getexif().get(ExifTags.Base.Orientation, 1)
        return turned(source.copy(), orientation)
    is_shaped = source.ndim >= 2 and source.shape[2:] in ((), (3,), (4,)) and source.size
    if source.dtype != np.uint8 or not is_shaped:
        raise UnreadablePhoto(f"expected uint8 [H, W, 3], got {source.dtype} {list(source.shape)}")
    return Image.fromarray(source)


@contextlib.contextmanager
def explained() -> Iterator[None]:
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
