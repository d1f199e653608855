"""The masks of a data set: checked against their photos, and read as class indices."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from plantjax.core.errors import UserError, indented_list
from plantjax.data.images import decode
from plantjax.data.images.photos import Photo, for_each
from plantjax.data.masks import alignment, infer_encoding, shapes
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import Mask, MaskSummary

_MAX_SPECKLED_FRACTION = 0.3  # With more speckled masks than this, the set is anti-aliased.
_TOP_INSTANCE_IDS = range(256, 2**15)  # Too high for 8 bits, and too low to be white in 16.


@dataclasses.dataclass(frozen=True)
class MaskSet:
    encoding: MaskEncoding
    summaries: Mapping[Path, MaskSummary]  # By the photo's path.

    def read(self, photo: Photo) -> np.ndarray:
        """The photo's class indices, upright and at full size: uint8 [H, W]."""
        summary = self.summaries[photo.path]
        encoded = decode.read_bytes(summary.path)
        if hashlib.sha256(encoded).hexdigest() != summary.sha256:
            raise decode.UnreadablePhoto("its mask changed while plantjax was reading the data")
        labels = Image.fromarray(self.encoding.apply(Mask.of(encoded)))
        orientation = alignment.exif_orientation(photo, summary, self.encoding.orientation)
        return np.asarray(decode.apply_orientation(labels, orientation))

    def cache_key(self, photos: Sequence[Photo]) -> object:
        return self.encoding, [self.summaries[photo.path].sha256 for photo in photos]


def scan(
    photos: Sequence[Photo],
    paths: Sequence[Path],
    known: MaskEncoding | None,
    infer: Callable[[Sequence[MaskSummary]], MaskEncoding],
) -> MaskSet:
    """Opens the masks at `paths` with the `known` encoding, or else the one that `infer` gives."""
    summaries = _summarise(paths, known)
    alignment.check_sizes(photos, summaries)
    encoding = known or infer(summaries)
    encoding.pixels(summaries)  # Raises if a value has no class.
    if encoding.orientation == "auto":
        orientation = alignment.infer_orientation(photos, summaries, encoding)
        encoding = dataclasses.replace(encoding, orientation=orientation)
    return MaskSet(encoding, {p.path: mask for p, mask in zip(photos, summaries, strict=True)})


def _summarise(paths: Sequence[Path], known: MaskEncoding | None) -> list[MaskSummary]:
    """Unless it is `known`, the set is smoothed if its masks are bright and many have specks."""
    if known:
        return _read_summaries(paths, known.is_smoothed_set, known.is_numbered_set)
    summaries = _summarise_unsmoothed(paths)
    is_bright = any(value > infer_encoding.MIN_LEVEL_GAP for s in summaries for value in s.counts)
    if is_bright and _are_speckled(summaries):
        return _read_summaries(paths, is_smoothed_set=True)
    return summaries


def _summarise_unsmoothed(paths: Sequence[Path]) -> list[MaskSummary]:
    """Reads instance ids again as such, so that tiny instances are not taken for anti-aliasing."""
    summaries = _read_summaries(paths)
    return _read_summaries(paths, is_numbered_set=True) if _are_numbered(summaries) else summaries


def _are_numbered(summaries: Sequence[MaskSummary]) -> bool:
    """Whether the highest value is a 16-bit instance id. White would cover most foreground."""
    highest = max(summary.highest for summary in summaries)
    foreground = sum(n for summary in summaries for value, n in summary.counts.items() if value)
    at_highest = sum(summary.counts.get(highest, 0) for summary in summaries)
    return highest in _TOP_INSTANCE_IDS and 2 * at_highest <= foreground


def _read_summaries(
    paths: Sequence[Path], is_smoothed_set: bool = False, is_numbered_set: bool = False
) -> list[MaskSummary]:
    return for_each(
        "reading masks", paths, lambda path: MaskSummary.of(path, is_smoothed_set, is_numbered_set)
    )


def _are_speckled(summaries: Sequence[MaskSummary]) -> bool:
    return sum(s.has_specks for s in summaries) > _MAX_SPECKLED_FRACTION * len(summaries)


def leaf_counts(paths: Sequence[Path], ignore: Sequence[str]) -> list[int]:
    """The number of leaves in each instance mask. Raises if the masks are of another kind."""
    summaries = _summarise_unsmoothed(paths)
    speckled = _are_speckled(summaries)
    if smoothed := [str(s.path) for s in summaries if s.is_smoothed or (speckled and s.has_specks)]:
        raise UserError(
            "These masks are JPEG files or have smoothed edges, so their values do not count the "
            f"leaves. Save them as plain PNG, or give counts in a table:{indented_list(smoothed)}"
        )
    encoding = infer_encoding.decide(summaries, "plant", (), ignore)
    counts = [sum(encoding.label(v) == 1 for v in encoding.values_of(s)) for s in summaries]
    if not infer_encoding.has_black_background(encoding, summaries):
        raise UserError(f"The masks, such as {paths[0]}, need a black background to be counted.")
    if max(counts) < 2 or shapes.look_like_classes(encoding, summaries):
        raise UserError(
            f"The masks, such as {paths[0]}, have a value per plant or class, not one for "
            "each leaf. Give the counts in labels.csv, with the columns file and count."
        )
    return counts
