"""Photos decoded once into memory-mapped uint8 arrays, keyed by their content."""

import dataclasses
import hashlib
import math
import mmap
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

_FORMAT_VERSION = 4  # Increment it whenever the same file would decode to different pixels.
_CANVAS_PERCENTILE = 99
# A photo that was interpolated twice at the model's size would be blurrier than a test image.
_OVERSAMPLING = 2
_ARRAY_FILE = "rows.npy"
THUMBNAIL = 32

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Canvas:
    """The padded shape of cached photos. Each sits in the top left corner and is never enlarged."""

    short_side: float  # The short side that an evaluation view needs, in pixels.
    area: float  # The area at which the smallest random crop needs no upsampling.
    height: float = math.inf
    width: float = math.inf

    @classmethod
    def for_photos(
        cls, photos: Sequence[Photo], preprocessing: Preprocessing, min_crop_area: float
    ) -> "Canvas":
        short_side = preprocessing.short_side * _OVERSAMPLING
        unbounded = cls(short_side, preprocessing.image_size**2 / min_crop_area)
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
    """Returns padded `images` uint8 [N, H, W, 3], and their unpadded `extents` int32 [N, 2]."""

    def pixels(photo: Photo) -> np.ndarray:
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
    """Returns `images` uint8 [N, S, S, 3], preprocessed as for prediction."""

    def pixels(photo: Photo) -> np.ndarray:
        image = photo.decoded(preprocessing.scale)
        return preprocessing.views(image, "centre")[0]

    shape = (preprocessing.image_size, preprocessing.image_size, 3)
    settings = preprocessing.fit, preprocessing.view_fraction
    return {"images": decoded(photos, shape, settings, pixels, room)}


def thumbnails(photos: Sequence[Photo]) -> np.ndarray:
    """Returns the photos resized to uint8 [N, 32, 32, 3], whatever their aspect ratio."""

    def pixels(photo: Photo) -> np.ndarray:
        image = photo.with_short_side(2 * THUMBNAIL)
        # In a JPEG decoded at reduced size, the last row and column may be only partly filled.
        reduction = round(max(photo.size) / max(image.size))
        height, width = (side / reduction for side in photo.size)
        box = 0, 0, min(width, image.width), min(height, image.height)
        return np.asarray(image.resize((THUMBNAIL,) * 2, Image.Resampling.BILINEAR, box, 4))

    def pixels_or_black(photo: Photo) -> np.ndarray:
        try:
            return pixels(photo)
        except decode.UnreadablePhoto:
            return np.zeros(shape, np.uint8)

    # Unreadable photos are cached as black and retried, so one bad file does not void the cache.
    shape = THUMBNAIL, THUMBNAIL, 3
    images = decoded(photos, shape, "thumbnails", pixels_or_black)
    black = np.flatnonzero(~images.any(axis=(1, 2, 3))).tolist()
    again = [photos[i] for i in black]
    retried = for_each("decoding", [photo.path for photo in again], pixels, again)
    if np.any(retried):  # The error was transient.
        images = images.copy()
        images[black] = retried
    return images


def decoded(
    photos: Sequence[Photo],
    shape: tuple[int, ...],
    settings: object,
    pixels: Callable[[Photo], np.ndarray],
    room: int = 0,
    *,
    allow_processes: bool = True,
) -> np.ndarray:
    """Returns cached uint8 [N, *shape], with `pixels(photo)` in each row's top left corner."""

    def fill(images: np.memmap) -> None:
        path, start = str(images.filename), images.offset

        # Through the file, which any process can open, and which is faster than page faults.
        def write_row(i: int, photo: Photo) -> None:
            image, row = pixels(photo), np.zeros(shape, np.uint8)
            row[: image.shape[0], : image.shape[1]] = image
            with open(path, "r+b") as file:
                file.seek(start + i * row.nbytes)
                file.write(row.data)

        paths, rows = [photo.path for photo in photos], range(len(photos))
        for_each("decoding", paths, write_row, rows, photos, allow_processes=allow_processes)

    return array(photos, shape, np.uint8, settings, fill, room)


def array(
    photos: Sequence[Photo],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    settings: object,
    fill: Callable[[np.memmap], None],
    room: int = 0,
) -> np.ndarray:
    """Returns a cached array [N, *shape], keyed by the photos' contents and by `settings`.

    `settings` must cover everything else that `fill` depends on. `room` is the total size in bytes
    of this array and those that will follow it, so that a lack of space is reported early.
    """

    def build(folder: Path) -> None:
        cache_space.make_room(max(len(photos) * math.prod(shape) * np.dtype(dtype).itemsize, room))
        rows = np.lib.format.open_memmap(folder / _ARRAY_FILE, "w+", dtype, (len(photos), *shape))
        if hasattr(os, "posix_fallocate"):  # Writing to a memory map on a full disk gives SIGBUS.
            with (folder / _ARRAY_FILE).open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, file.seek(0, os.SEEK_END))
        fill(rows)
        rows.flush()

    contents = [photo.sha256 for photo in photos], [photo.reading for photo in photos[:1]]
    key = (_FORMAT_VERSION, PIL.__version__, shape, settings, contents)
    name = f"{cache_space.DECODED}/{hashlib.sha256(repr(key).encode()).hexdigest()}"
    entry = storage.cached(name, build)
    try:
        return np.asarray(np.load(entry / _ARRAY_FILE, mmap_mode="r"))
    except (FileNotFoundError, ValueError, EOFError):  # The entry was partly removed or copied.
        cache_space.remove(entry)
        return np.asarray(np.load(storage.cached(name, build) / _ARRAY_FILE, mmap_mode="r"))


def release_pages(rows: np.ndarray) -> None:
    """Stops counting what was read of a cached array as this process's memory. It stays valid."""
    owner: object = rows
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)
