"""Processes many photos in parallel, and reports all the unreadable ones together."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import DEFAULT_DECODING, DecodeOptions
from plantjax.core import console, parallel
from plantjax.core.errors import UserError, indented_list
from plantjax.data.images import bit_depth, decode

_MAX_LISTED = 500
_DEPTH_SAMPLE_SIZE, _DEPTH_PERCENTILE = 200, 95


@dataclasses.dataclass(frozen=True)
class Photo:
    path: Path
    sha256: str
    size: tuple[int, int]  # Height and width, upright.
    orientation: int = 1  # The EXIF tag.
    is_16_bit: bool = False  # Whether it has 16 bits per channel.
    reading: DecodeOptions = DEFAULT_DECODING  # The same for all photos of a data set.

    def decoded(self, scale: decode.Scale) -> Image.Image:
        return decode.read(self.read_bytes(), scale, self.reading)

    def with_short_side(self, pixels: float) -> Image.Image:
        return decode.with_short_side(self.read_bytes(), pixels, self.reading)

    def read_bytes(self) -> bytes:
        encoded = decode.read_bytes(self.path)
        if hashlib.sha256(encoded).hexdigest() != self.sha256:
            raise decode.UnreadablePhoto("it changed while plantjax was reading the data")
        return encoded


class UnreadablePhotos(UserError):
    def __init__(self, faults: dict[Path, str], remedy: str = "") -> None:
        lines = [f"{path}: {fault}" for path, fault in faults.items()]
        super().__init__(f"These files cannot be read:{indented_list(lines, _MAX_LISTED)}{remedy}")
        self.faults = faults


def scan_photos(paths: Sequence[Path], reading: DecodeOptions | None = None) -> list[Photo]:
    """Reads each file's header and hashes it, since a time stamp does not prove it unchanged.

    `reading` gives an existing run's decode options. Without it, they are inferred from the photos.
    """

    options = reading or DEFAULT_DECODING

    def inspect(path: Path) -> tuple[str, tuple[int, int], int, bool]:
        with decode.opened_file(path) as file:
            image, header = decode.open_image(file)
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return sha256, *header, bit_depth.is_16_bit(image)

    found = for_each("reading", paths, inspect, allow_processes=True)
    photos = [Photo(path, *fields, options) for path, fields in zip(paths, found, strict=True)]
    if reading or not (deep := [photo for photo in photos if photo.is_16_bit]):
        return photos
    inferred = DecodeOptions(_infer_bit_depth(deep))
    return [dataclasses.replace(photo, reading=inferred) for photo in photos]


def _infer_bit_depth(photos: Sequence[Photo]) -> int:
    """Infers the data set's bit depth from its brighter photos, so that dark ones stay dark."""
    sample = sorted(photos, key=lambda photo: photo.sha256)[:_DEPTH_SAMPLE_SIZE]

    def bits(path: Path) -> int:
        with decode.opened(path) as (image, _):
            return bit_depth.used_bits(image)

    depths = for_each("finding the bit depth", [photo.path for photo in sample], bits)
    return int(np.percentile(depths, _DEPTH_PERCENTILE, method="lower"))


def for_each[T](
    title: str,
    paths: Sequence[Path],
    work: Callable[..., T],
    *arguments: Iterable[Any],
    allow_processes: bool = False,
) -> list[T]:
    """Like `map(work, *arguments)`, in parallel, with a call per path. The default is `paths`."""
    calls = list(zip(*(arguments or [paths]), strict=True))
    results: list[Any] = []
    chunks = parallel.map_chunks(functools.partial(_attempt, work), calls, allow_processes)
    with console.progress(title, len(paths)) as bar, contextlib.closing(chunks):
        for chunk in chunks:
            results += chunk
            bar.advance(len(chunk))
    outcomes = zip(paths, results, strict=True)
    if faults := {path: str(e) for path, e in outcomes if isinstance(e, decode.UnreadablePhoto)}:
        raise UnreadablePhotos(faults)
    return results


def _attempt[T](work: Callable[..., T], *arguments: Any) -> T | decode.UnreadablePhoto:
    try:
        return work(*arguments)
    except decode.UnreadablePhoto as error:
        return decode.UnreadablePhoto(str(error))  # Its traceback would keep the photo in memory.
