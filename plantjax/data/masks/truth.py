"""The masks of a data set: checked against their photos, and read as class numbers."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from plantjax.data import decode, photos
from plantjax.data.masks import alignment, deciding, shapes
from plantjax.data.masks.meaning import Meaning
from plantjax.data.masks.values import Mask, Survey
from plantjax.data.photos import Photo
from plantjax.errors import UserError, listing

_SPECKLED_SHARE = 0.3
_HIGHEST_INSTANCE = range(256, 2**15)  # Beyond 8 bits, and far from 16 bits' white.


@dataclasses.dataclass(frozen=True)
class Truth:
    meaning: Meaning
    surveys: Mapping[Path, Survey]  # By the photo's path.

    def read(self, photo: Photo) -> np.ndarray:
        """uint8 [H, W]."""
        survey = self.surveys[photo.path]
        encoded = decode.read_bytes(survey.path)
        if hashlib.sha256(encoded).hexdigest() != survey.sha256:
            raise decode.UnreadablePhoto("its mask changed while plantjax was reading the data")
        labels = Image.fromarray(self.meaning.apply(Mask.of(encoded)))
        return np.asarray(
            decode.turned(labels, alignment.turn(photo, survey, self.meaning.orientation))
        )

    def pixels(self, of: Sequence[Photo]) -> dict[str, int]:
        return self.meaning.pixels([self.surveys[photo.path] for photo in of])

    def identity(self, of: Sequence[Photo]) -> object:
        return self.meaning, [self.surveys[photo.path].sha256 for photo in of]


def of(
    found: Sequence[Photo],
    paths: Sequence[Path],
    known: Meaning | None,
    decide: Callable[[Sequence[Survey]], Meaning],
) -> Truth:
    """The masks at `paths`, with the `known` meaning or else the one that is decided for them."""
    surveys = (
        _surveyed(paths, known.is_smoothed_set, known.is_numbered_set) if known else survey(paths)
    )
    alignment.check_sizes(found, surveys)
    meaning = known or decide(surveys)
    meaning.pixels(surveys)  # Refuses a value that has no class.
    if meaning.orientation == "auto":
        orientation = alignment.decide(found, surveys, meaning)
        meaning = dataclasses.replace(meaning, orientation=orientation)
    return Truth(meaning, {photo.path: own for photo, own in zip(found, surveys, strict=True)})


def survey(paths: Sequence[Path]) -> list[Survey]:
    """The set counts as smoothed where many bright masks have specks."""
    found = _as_stored(paths)
    is_bright = any(value > deciding.APART for one in found for value in one.counts)
    return _surveyed(paths, is_smoothed_set=True) if is_bright and _are_speckled(found) else found


def _as_stored(paths: Sequence[Path]) -> list[Survey]:
    """Where the values number instances, a small instance is not taken for a shade."""
    found = _surveyed(paths)
    return _surveyed(paths, is_numbered_set=True) if _are_numbered(found) else found


def _are_numbered(surveys: Sequence[Survey]) -> bool:
    """Whether the highest value is one instance among many, and not white."""
    highest = max(one.highest for one in surveys)
    foreground = sum(n for one in surveys for value, n in one.counts.items() if value)
    own = sum(one.counts.get(highest, 0) for one in surveys)
    return highest in _HIGHEST_INSTANCE and 2 * own <= foreground


def _surveyed(
    paths: Sequence[Path], is_smoothed_set: bool = False, is_numbered_set: bool = False
) -> list[Survey]:
    return photos.for_each(
        "reading masks", paths, lambda i: Survey.of(paths[i], is_smoothed_set, is_numbered_set)
    )


def _are_speckled(surveys: Sequence[Survey]) -> bool:
    return sum(one.has_specks for one in surveys) > _SPECKLED_SHARE * len(surveys)


def leaf_counts(paths: Sequence[Path], ignore: Sequence[str]) -> list[int]:
    """From masks with a value for each leaf."""
    surveys = _as_stored(paths)
    speckled = _are_speckled(surveys)
    if smoothed := [str(s.path) for s in surveys if s.is_smoothed or (speckled and s.has_specks)]:
        raise UserError(
            "These masks are JPEG files or have smoothed edges, so their values do not count the "
            f"leaves. Save them as plain PNG, or give counts in a table:{listing(smoothed)}"
        )
    reading = deciding.decide(surveys, "plant", (), ignore)
    counts = [sum(reading.label(v) == 1 for v in reading.values_of(found)) for found in surveys]
    if not deciding.has_black_background(reading, surveys):
        raise UserError(f"The masks, such as {paths[0]}, need a black background to be counted.")
    if max(counts) < 2 or shapes.are_classes(reading, surveys):
        raise UserError(
            f"The masks, such as {paths[0]}, have a value per plant or class, not one for "
            "each leaf. Give the counts in labels.csv, with the columns file and count."
        )
    return counts
