"""Processes many photos in parallel, and reports all the unreadable ones together."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import DEFAULT_DECODING, DecodeOptions
from plantjax.core import console
from plantjax.core.errors import UserError, indented_list
from plantjax.core.parallel import THREADS
from plantjax.data.images import bit_depth, decode

T = TypeVar("T")
_MAX_LISTED = 500
_DEPTH_SAMPLE_SIZE, _DEPTH_PERCENTILE = 200, 95
_CHUNK_SIZE = 16  # Photos per job; a job per photo costs as much as hashing a small one.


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

    def inspect(i: int) -> Photo:
        with decode.opened_file(paths[i]) as file:
            image, header = decode.open_image(file)
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return Photo(paths[i], sha256, *header, bit_depth.is_16_bit(image), options)

    photos = for_each("reading", paths, inspect)
    if reading or not (deep := [photo for photo in photos if photo.is_16_bit]):
        return photos
    inferred = DecodeOptions(_infer_bit_depth(deep))
    return [dataclasses.replace(photo, reading=inferred) for photo in photos]


def _infer_bit_depth(photos: Sequence[Photo]) -> int:
    """Infers the data set's bit depth from its brighter photos, so that dark ones stay dark."""
    sample = sorted(photos, key=lambda photo: photo.sha256)[:_DEPTH_SAMPLE_SIZE]

    def bits(i: int) -> int:
        with decode.opened(sample[i].path) as (image, _):
            return bit_depth.used_bits(image)

    depths = for_each("finding the bit depth", [photo.path for photo in sample], bits)
    return int(np.percentile(depths, _DEPTH_PERCENTILE, method="lower"))


def for_each(title: str, paths: Sequence[Path], work: Callable[[int], T]) -> list[T]:
    """Calls `work(i)` for each path's index, in threads: Pillow and hashlib release the GIL."""
    errors: dict[int, str] = {}

    def run_chunk(chunk: range) -> list[T]:
        results = []
        for i in chunk:
            try:
                results.append(work(i))
            except decode.UnreadablePhoto as error:
                errors[i] = str(error)
        return results

    indices = range(len(paths))
    chunks = [indices[start : start + _CHUNK_SIZE] for start in indices[::_CHUNK_SIZE]]
    results = []
    with console.progress(title, len(paths)) as bar, ThreadPoolExecutor(THREADS) as pool:
        for done in pool.map(run_chunk, chunks):
            results += done
            bar.advance(len(done))
    if errors:
        raise UnreadablePhotos({paths[i]: errors[i] for i in sorted(errors)})
    return results
