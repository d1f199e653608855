"""The masks of a data set: checked against their photos, and read as class numbers."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from plantjax.core.errors import UserError, indented_list
from plantjax.data.images import decode, photos
from plantjax.data.images.photos import Photo
from plantjax.data.masks import alignment, infer_encoding, shapes
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import Mask, MaskSummary

_SPECKLED_SHARE = 0.3
_HIGHEST_INSTANCE = range(256, 2**15)  # Beyond 8 bits, and far from 16 bits' white.


@dataclasses.dataclass(frozen=True)
class MaskSet:
    encoding: MaskEncoding
    summaries: Mapping[Path, MaskSummary]  # By the photo's path.

    def read(self, photo: Photo) -> np.ndarray:
        """uint8 [H, W]."""
        summary = self.summaries[photo.path]
        encoded = decode.read_bytes(summary.path)
        if hashlib.sha256(encoded).hexdigest() != summary.sha256:
            raise decode.UnreadablePhoto("its mask changed while plantjax was reading the data")
        labels = Image.fromarray(self.encoding.apply(Mask.of(encoded)))
        return np.asarray(
            decode.turned(labels, alignment.turn(photo, summary, self.encoding.orientation))
        )

    def cache_key(self, of: Sequence[Photo]) -> object:
        return self.encoding, [self.summaries[photo.path].sha256 for photo in of]


def of(
    found: Sequence[Photo],
    paths: Sequence[Path],
    known: MaskEncoding | None,
    decide: Callable[[Sequence[MaskSummary]], MaskEncoding],
) -> MaskSet:
    """The masks at `paths`, with the `known` encoding or else the one that is decided for them."""
    summaries = (
        _surveyed(paths, known.is_smoothed_set, known.is_numbered_set)
        if known
        else summarise(paths)
    )
    alignment.check_sizes(found, summaries)
    encoding = known or decide(summaries)
    encoding.pixels(summaries)  # Refuses a value that has no class.
    if encoding.orientation == "auto":
        orientation = alignment.decide(found, summaries, encoding)
        encoding = dataclasses.replace(encoding, orientation=orientation)
    return MaskSet(encoding, {photo.path: own for photo, own in zip(found, summaries, strict=True)})


def summarise(paths: Sequence[Path]) -> list[MaskSummary]:
    """The set counts as smoothed where many bright masks have specks."""
    found = _as_stored(paths)
    is_bright = any(value > infer_encoding.APART for one in found for value in one.counts)
    return _surveyed(paths, is_smoothed_set=True) if is_bright and _are_speckled(found) else found


def _as_stored(paths: Sequence[Path]) -> list[MaskSummary]:
    """Where the values number instances, a small instance is not taken for a shade."""
    found = _surveyed(paths)
    return _surveyed(paths, is_numbered_set=True) if _are_numbered(found) else found


def _are_numbered(summaries: Sequence[MaskSummary]) -> bool:
    """Whether the highest value is one instance among many, and not white."""
    highest = max(one.highest for one in summaries)
    foreground = sum(n for one in summaries for value, n in one.counts.items() if value)
    own = sum(one.counts.get(highest, 0) for one in summaries)
    return highest in _HIGHEST_INSTANCE and 2 * own <= foreground


def _surveyed(
    paths: Sequence[Path], is_smoothed_set: bool = False, is_numbered_set: bool = False
) -> list[MaskSummary]:
    return photos.for_each(
        "reading masks", paths, lambda i: MaskSummary.of(paths[i], is_smoothed_set, is_numbered_set)
    )


def _are_speckled(summaries: Sequence[MaskSummary]) -> bool:
    return sum(one.has_specks for one in summaries) > _SPECKLED_SHARE * len(summaries)


def leaf_counts(paths: Sequence[Path], ignore: Sequence[str]) -> list[int]:
    """From masks with a value for each leaf."""
    summaries = _as_stored(paths)
    speckled = _are_speckled(summaries)
    if smoothed := [str(s.path) for s in summaries if s.is_smoothed or (speckled and s.has_specks)]:
        raise UserError(
            "These masks are JPEG files or have smoothed edges, so their values do not count the "
            f"leaves. Save them as plain PNG, or give counts in a table:{indented_list(smoothed)}"
        )
    reading = infer_encoding.decide(summaries, "plant", (), ignore)
    counts = [sum(reading.label(v) == 1 for v in reading.values_of(found)) for found in summaries]
    if not infer_encoding.has_black_background(reading, summaries):
        raise UserError(f"The masks, such as {paths[0]}, need a black background to be counted.")
    if max(counts) < 2 or shapes.are_classes(reading, summaries):
        raise UserError(
            f"The masks, such as {paths[0]}, have a value per plant or class, not one for "
            "each leaf. Give the counts in labels.csv, with the columns file and count."
        )
    return counts
