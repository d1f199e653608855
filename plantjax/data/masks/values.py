"""Reads a mask file as one integer per pixel: a grey level, a palette index or a packed colour.

A mask is "smoothed" if JPEG or anti-aliasing has added values that belong to no class.
"""

import dataclasses
import hashlib
import re
from pathlib import Path

import numpy as np
from PIL import Image

from plantjax.data.images import decode

COLOUR = 1 << 24  # The flag of a value that packs 0xRRGGBB. Greys are plain grey levels.
_MANY_VALUES = 16  # A mask with this many values is checked for anti-aliased edges.
_MIN_SPECKS, _MAX_SPECK_PIXELS = 4, 4
_MAX_FLAT_RANGE = 24  # How much JPEG noise can vary the levels within a flat patch.

Counts = dict[int, int]  # Value -> number of pixels.


def format_value(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def parse_value(text: str) -> int | None:
    """Parses "255" or "#00ff00". Returns None for anything else."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return int(_packed(np.array(list(bytes.fromhex(text[1:])))))
    return int(text) if text.isdecimal() else None


def channels(values: np.ndarray) -> np.ndarray:
    """Unpacks values [...] to RGB [..., 3]."""
    values = values[..., None]
    return np.where(values >= COLOUR, values >> np.array([16, 8, 0]) & 255, values)


def _packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


@dataclasses.dataclass(frozen=True)
class Mask:
    values: np.ndarray  # Integers [H, W]. For a palette image, they are its indices.
    palette: np.ndarray | None  # The packed colour [256] of each index.
    is_lossy: bool
    orientation: int  # The mask's own EXIF orientation, which has already been applied.

    @classmethod
    def of(cls, source: Path | bytes) -> "Mask":
        with decode.opened(source, is_photo=False) as (stored, header):
            image = decode.upright(stored, header)
        is_lossy = stored.format in ("JPEG", "MPO", "HEIF")
        if image.mode == "P":
            colours = np.array([*(image.getpalette() or ()), *[0] * 768][:768]).reshape(256, 3)
            return cls(np.asarray(image), _packed(colours), is_lossy, header.orientation)
        return cls(_unindexed_values(image), None, is_lossy, header.orientation)

    def counts(self) -> Counts:
        return _value_counts(self.values)

    def is_smoothed(self, counts: Counts, in_smoothed_set: bool, in_numbered_set: bool) -> bool:
        """Whether some of its values are only JPEG ringing or anti-aliasing."""
        if self.is_lossy or in_numbered_set or self.palette is not None or len(counts) < 3:
            return self.is_lossy
        return in_smoothed_set or (
            len(counts) >= _MANY_VALUES and 2 * len(self._thin_values(counts)) > len(counts)
        )

    def has_specks(self, counts: Counts) -> bool:
        """Whether a value occurs only in tiny specks: a sign of anti-aliasing, but no proof."""
        if self.palette is not None or len(counts) < 3:
            return False
        from scipy import ndimage  # Slow to import.

        for value in self._thin_values(counts)[:_MANY_VALUES]:
            _, num_specks = ndimage.label(self.values == value)
            if num_specks >= _MIN_SPECKS and counts[value] <= num_specks * _MAX_SPECK_PIXELS:
                return True
        return False

    def _thin_values(self, counts: Counts) -> list[int]:
        """The values that never fill a whole 3x3 patch."""
        patches = self._patches()
        is_uniform = (patches == patches[:, 1:2, :, 1:2]).all(axis=(1, 3))
        return sorted(counts.keys() - _value_counts(patches[:, 1, :, 1][is_uniform]))

    def _patches(self) -> np.ndarray:
        """The mask cut into 3x3 patches: [H / 3, 3, W / 3, 3]."""
        height, width = (side // 3 for side in self.values.shape)
        return self.values[: 3 * height, : 3 * width].reshape(height, 3, width, 3)

    def flat_counts(self) -> Counts:
        """Pixel counts of the nearly uniform 3x3 patches, each under the value of its centre."""
        patches = self._patches()
        spread = np.ptp(channels(patches), axis=(1, 3)).max(axis=-1)
        centres = patches[:, 1, :, 1][spread <= _MAX_FLAT_RANGE]
        return {v: 9 * n for v, n in _value_counts(centres).items()}


def _unindexed_values(image: Image.Image) -> np.ndarray:
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L"))
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        if (pixels % 1).any() or pixels.min() < 0 or pixels.max() >= COLOUR:
            raise decode.UnreadablePhoto("a mask's values must be whole numbers from 0")
        return pixels.astype(np.int32)
    rgba = np.asarray(image.convert("RGBA"))
    values, is_opaque = _packed(rgba), rgba[..., 3] > 127
    if is_opaque.all():
        return values
    # The mask was painted on a transparent layer, where even black paint is foreground.
    return is_opaque * (values if values[is_opaque].any() else 255)


def _value_counts(values: np.ndarray) -> Counts:
    if values.dtype == np.uint8:  # Far faster than sorting.
        return {value: n for value, n in enumerate(np.bincount(values.ravel()).tolist()) if n}
    return dict(
        zip(*(part.tolist() for part in np.unique(values, return_counts=True)), strict=True)
    )


@dataclasses.dataclass(frozen=True)
class MaskSummary:
    """The statistics of one mask from which its data set's encoding is inferred."""

    path: Path
    sha256: str
    size: tuple[int, int]
    orientation: int
    counts: Counts  # For a smoothed mask, only flat patches are counted.
    colours: dict[int, int]  # Index -> packed colour, for the palette entries in use.
    is_smoothed: bool
    has_specks: bool
    in_smoothed_set: bool
    in_numbered_set: bool
    highest: int  # The highest value, including those that `counts` leaves out.
    border: Counts  # The counts of the outermost rows and columns.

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
            _value_counts(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])),
        )
