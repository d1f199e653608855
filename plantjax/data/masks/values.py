"""A mask file's values, whatever its format: grey levels, palette indices or colours."""

import dataclasses
import hashlib
import re
from pathlib import Path

import numpy as np
from PIL import Image

from plantjax.data.images import decode

COLOUR = 1 << 24  # Set in a value that is 0xRRGGBB. A grey colour is its grey level.
_MANY = 16  # Values in one file, from which on it is checked for smoothed edges.
_LEAST_SPECKS, _SPECK_PIXELS = 4, 4
_FLAT = 24  # How far the levels of a flat patch may differ in a JPEG.

Counts = dict[int, int]  # Pixels by value.


def text(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def parsed(typed: str) -> int | None:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", typed):
        return int(_packed(np.array(list(bytes.fromhex(typed[1:])))))
    return int(typed) if typed.isdecimal() else None


def channels(values: np.ndarray) -> np.ndarray:
    """[...] -> RGB [..., 3]."""
    values = values[..., None]
    return np.where(values >= COLOUR, values >> np.array([16, 8, 0]) & 255, values)


def _packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


@dataclasses.dataclass(frozen=True)
class Mask:
    values: np.ndarray  # Integers [H, W]; of a palette image, its indices.
    palette: np.ndarray | None  # The value of each index's colour.
    is_lossy: bool
    orientation: int  # Its own EXIF tag, by which the values have been turned.

    @classmethod
    def of(cls, source: Path | bytes) -> "Mask":
        with decode.opened(source, is_photo=False) as (stored, header):
            image = decode.upright(stored, header)
        is_lossy = stored.format in ("JPEG", "MPO", "HEIF")
        if image.mode == "P":
            colours = np.array([*(image.getpalette() or ()), *[0] * 768][:768]).reshape(256, 3)
            return cls(np.asarray(image), _packed(colours), is_lossy, header.orientation)
        return cls(_plain_values(image), None, is_lossy, header.orientation)

    def counts(self) -> Counts:
        return _counted(self.values)

    def is_smoothed(self, counts: Counts, in_smoothed_set: bool, in_numbered_set: bool) -> bool:
        """Whether some of its values are only ringing, or shades along an edge."""
        if self.is_lossy or in_numbered_set or self.palette is not None or len(counts) < 3:
            return self.is_lossy
        return in_smoothed_set or (
            len(counts) >= _MANY and 2 * len(self._thin(counts)) > len(counts)
        )

    def has_specks(self, counts: Counts) -> bool:
        """Whether a value occurs only in specks, as a shade does. Now and then a leaf does too."""
        if self.palette is not None or len(counts) < 3:
            return False
        from scipy import ndimage  # Slow to import.

        pieces = ((v, ndimage.label(self.values == v)[1]) for v in self._thin(counts)[:_MANY])
        return any(n >= _LEAST_SPECKS and counts[value] <= n * _SPECK_PIXELS for value, n in pieces)

    def _thin(self, counts: Counts) -> list[int]:
        """Values that nowhere fill a 3x3 patch."""
        patches = self._patches()
        centres = patches[:, 1:2, :, 1:2]
        return sorted(
            counts.keys() - _counted(centres[:, 0, :, 0][(patches == centres).all(axis=(1, 3))])
        )

    def _patches(self) -> np.ndarray:
        height, width = (side // 3 for side in self.values.shape)
        return self.values[: 3 * height, : 3 * width].reshape(height, 3, width, 3)

    def flat_counts(self) -> Counts:
        """Of the 3x3 patches that have about one value, each taken for its centre's."""
        patches = self._patches()
        spread = np.ptp(channels(patches), axis=(1, 3)).max(axis=-1)
        return {v: 9 * n for v, n in _counted(patches[:, 1, :, 1][spread <= _FLAT]).items()}


def _plain_values(image: Image.Image) -> np.ndarray:
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L"))
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        if (pixels % 1).any() or pixels.min() < 0 or pixels.max() >= COLOUR:
            raise decode.UnreadablePhoto("a mask's values must be whole numbers from 0")
        return pixels.astype(np.int32)
    rgba = np.asarray(image.convert("RGBA"))
    values, shown = _packed(rgba), rgba[..., 3] > 127
    if shown.all():
        return values
    return shown * (values if values[shown].any() else 255)  # Painted on a clear layer.


def _counted(values: np.ndarray) -> Counts:
    if values.dtype == np.uint8:  # Far faster than sorting.
        return {value: n for value, n in enumerate(np.bincount(values.ravel()).tolist()) if n}
    return dict(
        zip(*(part.tolist() for part in np.unique(values, return_counts=True)), strict=True)
    )


@dataclasses.dataclass(frozen=True)
class MaskSummary:
    """What deciding a data set's encoding needs to know of one mask."""

    path: Path
    sha256: str
    size: tuple[int, int]
    orientation: int
    counts: Counts  # If it is smoothed, only of its flat patches.
    colours: dict[int, int]  # By index, for those in use in a palette image.
    is_smoothed: bool
    has_specks: bool
    in_smoothed_set: bool
    in_numbered_set: bool
    highest: int  # Of all its values.
    border: Counts

    @classmethod
    def of(cls, path: Path, in_smoothed_set: bool, in_numbered_set: bool) -> "MaskSummary":
        encoded = decode.read_bytes(path)
        mask = Mask.of(encoded)
        values, counts = mask.values, mask.counts()
        is_smoothed = mask.is_smoothed(counts, in_smoothed_set, in_numbered_set)
        return cls(
            path,
            hashlib.sha256(encoded).hexdigest(),
            (values.shape[0], values.shape[1]),
            mask.orientation,
            mask.flat_counts() if is_smoothed else counts,
            {} if mask.palette is None else {i: int(mask.palette[i]) for i in counts},
            is_smoothed,
            not (is_smoothed or in_numbered_set) and mask.has_specks(counts),
            in_smoothed_set,
            in_numbered_set,
            max(counts),
            _counted(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])),
        )
