"""Passes over many photos in parallel, and reports all the bad ones at once."""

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
_MOST_LISTED = 500
_DEPTH_PHOTOS, _DEPTH_PERCENTILE = 200, 95
_CHUNK = 16  # Photos per job; a job per photo costs as much as hashing a small one.


@dataclasses.dataclass(frozen=True)
class Photo:
    path: Path
    sha256: str
    size: tuple[int, int]  # Height and width, upright.
    orientation: int = 1  # EXIF's.
    is_deep: bool = False  # Whether it has 16 bits to a value.
    reading: DecodeOptions = DEFAULT_DECODING  # Its data set's.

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
        super().__init__(f"These files cannot be read:{indented_list(lines, _MOST_LISTED)}{remedy}")
        self.faults = faults


def survey(paths: Sequence[Path], reading: DecodeOptions | None = None) -> list[Photo]:
    """Hashes every file afresh: a time stamp does not prove that a file is unchanged.

    The photos get the `reading` of a run, or else one that is decided for all of them.
    """

    def look(i: int) -> Photo:
        with decode.opened_file(paths[i]) as file:
            image, header = decode.identified(file)
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return Photo(
                paths[i], sha256, *header, bit_depth.is_deep(image), reading or DEFAULT_DECODING
            )

    found = for_each("reading", paths, look)
    if reading or not (deep := [photo for photo in found if photo.is_deep]):
        return found
    decided = DecodeOptions(_bits_in_use(deep))
    return [dataclasses.replace(photo, reading=decided) for photo in found]


def _bits_in_use(deep: Sequence[Photo]) -> int:
    """What the brighter photos need, so that a dark one stays dark."""
    drawn = sorted(deep, key=lambda photo: photo.sha256)[:_DEPTH_PHOTOS]

    def bits(i: int) -> int:
        with decode.opened(drawn[i].path) as (image, _):
            return bit_depth.used_bits(image)

    found = for_each("finding the bit depth", [photo.path for photo in drawn], bits)
    return int(np.percentile(found, _DEPTH_PERCENTILE, method="lower"))


def for_each(title: str, paths: Sequence[Path], work: Callable[[int], T]) -> list[T]:
    """`work(i)` for each path's position. Pillow and hashlib release the GIL, so threads scale."""
    problems: dict[int, str] = {}

    def run(chunk: range) -> list[T]:
        results = []
        for i in chunk:
            try:
                results.append(work(i))
            except decode.UnreadablePhoto as error:
                problems[i] = str(error)
        return results

    positions = range(len(paths))
    chunks = [positions[start : start + _CHUNK] for start in positions[::_CHUNK]]
    results = []
    with console.progress(title, len(paths)) as bar, ThreadPoolExecutor(THREADS) as pool:
        for done in pool.map(run, chunks):
            results += done
            bar.advance(len(done))
    if problems:
        raise UnreadablePhotos({paths[i]: problems[i] for i in sorted(problems)})
    return results
