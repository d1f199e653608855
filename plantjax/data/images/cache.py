"""Photos decoded once into memory-mapped uint8 arrays, keyed by their content."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import PIL
from numpy.typing import DTypeLike
from PIL import Image

from plantjax.augment.preprocessing import Preprocessing
from plantjax.core import cache_space, storage
from plantjax.data.images import decode
from plantjax.data.images.photos import Photo, for_each

_FORMAT = 4  # Raise it when the same bytes would be decoded to other pixels.
_CANVAS_PERCENTILE = 99
# Shrinking a photo, and then enlarging a crop of it, blurs training alone, and a model notices.
_OVERSAMPLING = 2
_ROWS = "rows.npy"
THUMBNAIL = 32

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Canvas:
    """One shape for whole photos. Each lies in the top left corner, and is never enlarged."""

    short_side: float  # The pixels that a view needs,
    area: float  # and that the smallest random crop needs.
    height: float = math.inf
    width: float = math.inf

    @classmethod
    def around(
        cls, photos: Sequence[Photo], preprocessing: Preprocessing, smallest_area: float
    ) -> "Canvas":
        short_side = preprocessing.short_side * (_OVERSAMPLING if smallest_area < 1 else 1)
        unbounded = cls(short_side, preprocessing.image_size**2 / smallest_area)
        sizes = [unbounded.fit(*photo.size) for photo in photos]
        # Not the maximum, or a few panoramas would multiply the size of the whole cache.
        height, width = np.percentile(sizes, _CANVAS_PERCENTILE, axis=0, method="higher").tolist()
        return dataclasses.replace(unbounded, height=height, width=width)

    @property
    def shape(self) -> tuple[int, int, int]:
        return int(self.height), int(self.width), 3

    def scale(self, height: int, width: int) -> float:
        needed = max(self.short_side / min(height, width), math.sqrt(self.area / (height * width)))
        return min(1, needed, self.height / height, self.width / width)

    def fit(self, height: int, width: int) -> tuple[int, int]:
        scale = self.scale(height, width)
        return max(round(height * scale), 1), max(round(width * scale), 1)


def whole_photos(photos: Sequence[Photo], canvas: Canvas, room: int = 0) -> Arrays:
    """`images` uint8 [N, H, W, 3], and the `extents` int32 [N, 2] that the photos fill."""

    def pixels(i: int) -> np.ndarray:
        photo = photos[i]
        height, width = canvas.fit(*photo.size)
        image = photo.decoded(canvas.scale)
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))

    extents = np.array([canvas.fit(*photo.size) for photo in photos], np.int32)
    # Keyed by extents, so that recipes which need the same pixels share them.
    return {
        "images": decoded(photos, canvas.shape, extents.tolist(), pixels, room),
        "extents": extents,
    }


def centre_views(photos: Sequence[Photo], preprocessing: Preprocessing, room: int = 0) -> Arrays:
    """`images` uint8 [N, S, S, 3], as prediction sees them."""

    def pixels(i: int) -> np.ndarray:
        image = photos[i].decoded(preprocessing.scale)
        return preprocessing.views(image, "centre")[0]

    shape = (preprocessing.image_size, preprocessing.image_size, 3)
    settings = preprocessing.fit, preprocessing.view_fraction
    return {"images": decoded(photos, shape, settings, pixels, room)}


def thumbnails(photos: Sequence[Photo]) -> np.ndarray:
    """Whole photos, squashed to uint8 [N, 32, 32, 3]."""

    def pixels(i: int) -> np.ndarray:
        image = photos[i].with_short_side(2 * THUMBNAIL)
        # A JPEG that is decoded small ends in a pixel that the photo only partly fills.
        reduction = round(max(photos[i].size) / max(image.size))
        height, width = (side / reduction for side in photos[i].size)
        box = 0, 0, min(width, image.width), min(height, image.height)
        return np.asarray(image.resize((THUMBNAIL,) * 2, Image.Resampling.BILINEAR, box, 4))

    def pixels_or_black(i: int) -> np.ndarray:
        try:
            return pixels(i)
        except decode.UnreadablePhoto:
            return np.zeros(shape, np.uint8)

    # Only the black ones are decoded at each start, so one damaged file costs no pass over all.
    shape = THUMBNAIL, THUMBNAIL, 3
    found = decoded(photos, shape, "thumbnails", pixels_or_black)
    black = np.flatnonzero(~found.any(axis=(1, 2, 3))).tolist()
    again = for_each("decoding", [photos[i].path for i in black], lambda i: pixels(black[i]))
    if np.any(again):  # The fault was a passing one.
        found = found.copy()
        found[black] = again
    return found


def decoded(
    photos: Sequence[Photo],
    shape: tuple[int, ...],
    settings: object,
    pixels: Callable[[int], np.ndarray],
    room: int = 0,
) -> np.ndarray:
    """uint8, with each photo's `pixels` in the top left corner of its row."""

    def fill(images: np.ndarray) -> None:
        def fill_row(i: int) -> None:
            own = pixels(i)
            images[i, : own.shape[0], : own.shape[1]] = own

        for_each("decoding", [photo.path for photo in photos], fill_row)

    return array(photos, shape, np.uint8, settings, fill, room)


def array(
    photos: Sequence[Photo],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    settings: object,
    fill: Callable[[np.ndarray], None],
    room: int = 0,
) -> np.ndarray:
    """A row of `shape` for each photo. `settings` is all else that `fill` depends on.

    It is built only if the cache has space for it, and for `room` bytes with what will follow.
    """

    def build(folder: Path) -> None:
        cache_space.make_room(max(len(photos) * math.prod(shape) * np.dtype(dtype).itemsize, room))
        rows = np.lib.format.open_memmap(folder / _ROWS, "w+", dtype, (len(photos), *shape))
        if hasattr(os, "posix_fallocate"):  # A map that outgrows its disk kills the process.
            with (folder / _ROWS).open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, file.seek(0, os.SEEK_END))
        fill(rows)
        rows.flush()

    contents = [photo.sha256 for photo in photos], [photo.reading for photo in photos[:1]]
    identity = (_FORMAT, PIL.__version__, shape, settings, contents)
    name = f"{cache_space.DECODED}/{hashlib.sha256(repr(identity).encode()).hexdigest()}"
    entry = storage.cached(name, build)
    try:
        return np.asarray(np.load(entry / _ROWS, mmap_mode="r"))
    except (FileNotFoundError, ValueError, EOFError):  # Half removed, or half copied.
        cache_space.remove(entry)
        return np.asarray(np.load(storage.cached(name, build) / _ROWS, mmap_mode="r"))
