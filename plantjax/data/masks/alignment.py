"""Infers whether masks were drawn on the upright photos or on the pixels as they are stored.

The two differ where a photo has an EXIF orientation and its mask has none.
"""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import resize_mask
from plantjax.core.errors import UserError, indented_list
from plantjax.data.images import decode
from plantjax.data.images.photos import Photo, for_each
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import Mask, MaskSummary

ORIENTATIONS = ("auto", "upright", "stored")
_SIDE = 48  # Photos and masks are compared at this size.
# Each is (min_ratio, min_score): how far one orientation must beat the other, and how well it fits.
_LIKELY, _CERTAIN = (1.3, 0.05), (2.5, 0.25)
_MIN_AGREEMENT = 0.8


def check_sizes(photos: Sequence[Photo], masks: Sequence[MaskSummary]) -> None:
    if wrong := [
        f"{mask.path} is {mask.size[1]} x {mask.size[0]}, "
        f"its photo {photo.size[1]} x {photo.size[0]}"
        for photo, mask in zip(photos, masks, strict=True)
        if photo.size != mask.size and _orientation_by_size(photo, mask) != "stored"
    ]:
        raise UserError(
            f"A mask must have the size of its photo. Redo these:{indented_list(wrong)}"
        )


def exif_orientation(photo: Photo, mask: MaskSummary, orientation: str) -> int:
    """The EXIF orientation to apply to the mask, given its data set's `orientation`."""
    is_stored = (_orientation_by_size(photo, mask) or orientation) == "stored"
    return photo.orientation if is_stored and _lacks_exif_tag(photo, mask) else 1


def infer_orientation(
    photos: Sequence[Photo], masks: Sequence[MaskSummary], encoding: MaskEncoding
) -> str:
    """Votes on the orientation of the masks whose size does not reveal it: "auto" if none."""
    pairs = [pair for pair in zip(photos, masks, strict=True) if _lacks_exif_tag(*pair)]
    ambiguous = [pair for pair in pairs if not _orientation_by_size(*pair)]
    if not ambiguous:
        return "auto"
    paths = [photo.path for photo, _ in ambiguous]
    score_pair = functools.partial(_fit_scores, encoding=encoding)
    results = for_each("aligning masks", paths, score_pair, *zip(*ambiguous, strict=True))
    scores = {path: result for path, result in zip(paths, results, strict=True) if result}
    if not scores:
        return "upright"
    votes = [vote for score in scores.values() if (vote := _vote(score, *_LIKELY))]
    votes = votes or [vote for pair in pairs if (vote := _orientation_by_size(*pair))]
    winner = max(("upright", "stored"), key=votes.count)
    outliers = [p for p, score in scores.items() if _vote(score, *_CERTAIN) not in ("", winner)]
    if votes and votes.count(winner) >= _MIN_AGREEMENT * len(votes) and not outliers:
        return winner
    problem = "seem oriented differently than the rest" if outliers else "could fit either way"
    raise UserError(
        f"These photos have an EXIF orientation that their masks lack, and the masks {problem}:"
        f"{indented_list(list(map(str, outliers or paths)))}\n"
        "Save photos and masks upright, with no tag. Or, to train, set data.mask_orientation to "
        "`upright` if all were drawn on the photos as a viewer shows them, and else to `stored`."
    )


def _vote(scores: tuple[float, float], min_ratio: float, min_score: float) -> str:
    """The orientation with the clearly higher score, or "" if there is none."""
    if max(scores) <= max(min_ratio * min(scores), min_score):
        return ""
    return "upright" if scores[0] > scores[1] else "stored"


def _lacks_exif_tag(photo: Photo, mask: MaskSummary) -> bool:
    return photo.orientation != 1 and mask.orientation == 1


def _orientation_by_size(photo: Photo, mask: MaskSummary) -> str:
    """The orientation that the mask's size implies, or "". Only EXIF 5 to 8 swap the two sides."""
    if not _lacks_exif_tag(photo, mask) or photo.orientation < 5 or photo.size[0] == photo.size[1]:
        return ""
    return {photo.size: "upright", photo.size[::-1]: "stored"}.get(mask.size, "")


def _fit_scores(
    photo: Photo, mask: MaskSummary, encoding: MaskEncoding
) -> tuple[float, float] | None:
    """The R² of colour on class if the mask is upright, and if stored. None if it is symmetric."""
    image = decode.with_short_side(photo.path, _SIDE).resize((_SIDE, _SIDE))
    upright = resize_mask(encoding.apply(Mask.of(mask.path)), (_SIDE, _SIDE))
    stored = np.asarray(decode.apply_orientation(Image.fromarray(upright), photo.orientation))
    if (upright == stored).all():
        return None
    pixels = np.asarray(image, float)

    def explained_variance(labels: np.ndarray) -> float:
        within = sum(
            pixels[labels == n].var(axis=0).sum() * np.mean(labels == n) for n in np.unique(labels)
        )
        return 1 - within / max(pixels.var(axis=(0, 1)).sum(), 1e-9)

    return explained_variance(upright), explained_variance(stored)
