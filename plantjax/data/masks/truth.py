"""The masks of a data set: checked against their photos, and read as class numbers."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from plantjax.data import decode, photos
from plantjax.data.masks import meaning
from plantjax.data.masks.meaning import Meaning
from plantjax.data.masks.values import Mask, Survey
from plantjax.data.photos import Photo
from plantjax.errors import UserError, listing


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
        return self.meaning.apply(Mask.of(encoded))

    def pixels(self, of: Sequence[Photo]) -> dict[str, int]:
        return self.meaning.pixels([self.surveys[photo.path] for photo in of])

    def identity(self, of: Sequence[Photo]) -> object:
        return self.meaning, [self.surveys[photo.path].sha256 for photo in of]


def survey(paths: Sequence[Path]) -> list[Survey]:
    return photos.for_each("reading masks", paths, lambda i: Survey.of(paths[i]))


def check_sizes(found: Sequence[Photo], surveys: Sequence[Survey]) -> None:
    if wrong := [
        f"{mask.path} is {mask.size[1]} x {mask.size[0]}, "
        f"its photo {photo.size[1]} x {photo.size[0]}"
        for photo, mask in zip(found, surveys, strict=True)
        if photo.size != mask.size
    ]:
        raise UserError(
            f"A mask must have the size of its photo, turned upright. Redo these:{listing(wrong)}"
        )


def leaf_counts(paths: Sequence[Path], ignore: Sequence[str]) -> list[int]:
    """From masks with a value for each leaf."""
    surveys = survey(paths)
    if smoothed := [str(found.path) for found in surveys if found.is_smoothed]:
        raise UserError(
            "These masks are JPEG files or have smoothed edges, so their values do not count the "
            f"leaves. Save them as plain PNG, or give counts in a table:{listing(smoothed)}"
        )
    reading = meaning.decide(surveys, "plant", (), ignore)
    counts = [sum(reading.label(v) == 1 for v in reading.values_of(found)) for found in surveys]
    if max(counts) < 2:
        raise UserError(
            f"The masks, such as {paths[0]}, have one value for the whole plant and not one for "
            "each leaf. Give the counts in labels.csv, with the columns file and count."
        )
    return counts
