"""Whether masks were drawn on their photos as those are shown, or as they are stored.

The two differ where a photo has an EXIF orientation and its mask has none.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import resized_mask
from plantjax.core.errors import UserError, indented_list
from plantjax.data.images import decode
from plantjax.data.images.photos import Photo, for_each
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import Mask, MaskSummary

ORIENTATIONS = ("auto", "upright", "stored")
_SIDE = 48
# How many times better one way must fit than the other, and how well at the least.
_LIKELY, _SURE = (1.3, 0.05), (2.5, 0.25)
_MAJORITY = 0.8


def check_sizes(photos: Sequence[Photo], masks: Sequence[MaskSummary]) -> None:
    if wrong := [
        f"{mask.path} is {mask.size[1]} x {mask.size[0]}, "
        f"its photo {photo.size[1]} x {photo.size[0]}"
        for photo, mask in zip(photos, masks, strict=True)
        if photo.size != mask.size and _by_size(photo, mask) != "stored"
    ]:
        raise UserError(
            f"A mask must have the size of its photo. Redo these:{indented_list(wrong)}"
        )


def turn(photo: Photo, mask: MaskSummary, orientation: str) -> int:
    """The EXIF orientation by which to turn the mask, given its data set's `orientation`."""
    is_stored = _is_in_doubt(photo, mask) and (_by_size(photo, mask) or orientation) == "stored"
    return photo.orientation if is_stored else 1


def decide(photos: Sequence[Photo], masks: Sequence[MaskSummary], encoding: MaskEncoding) -> str:
    """For the masks whose size does not tell; "auto" if there are none."""
    pairs = [pair for pair in zip(photos, masks, strict=True) if _is_in_doubt(*pair)]
    unsized = [pair for pair in pairs if not _by_size(*pair)]
    if not unsized:
        return "auto"
    paths = [photo.path for photo, _ in unsized]
    found = for_each("aligning masks", paths, lambda i: _fits(*unsized[i], encoding))
    fits = {path: fit for path, fit in zip(paths, found, strict=True) if fit}
    if not fits:
        return "upright"
    votes = [way for fit in fits.values() if (way := _better(fit, *_LIKELY))]
    votes = votes or [way for pair in pairs if (way := _by_size(*pair))]
    way = max(ORIENTATIONS[1:], key=votes.count)
    against = [path for path, fit in fits.items() if _better(fit, *_SURE) not in ("", way)]
    if votes and votes.count(way) >= _MAJORITY * len(votes) and not against:
        return way
    doubt = "seem to lie otherwise than the rest" if against else "could lie either way"
    raise UserError(
        f"These photos are turned by an EXIF tag that their masks lack, and the masks {doubt}:"
        f"{indented_list(list(map(str, against or paths)))}\n"
        "Save photos and masks upright, with no tag. Or, to train, set data.mask_orientation to "
        "`upright` if all were drawn on the photos as a viewer shows them, and else to `stored`."
    )


def _better(fits: tuple[float, float], lead: float, least: float) -> str:
    if max(fits) <= max(lead * min(fits), least):
        return ""
    return "upright" if fits[0] > fits[1] else "stored"


def _is_in_doubt(photo: Photo, mask: MaskSummary) -> bool:
    return photo.orientation != 1 and mask.orientation == 1


def _by_size(photo: Photo, mask: MaskSummary) -> str:
    if not _is_in_doubt(photo, mask) or photo.orientation < 5 or photo.size[0] == photo.size[1]:
        return ""
    return {photo.size: "upright", photo.size[::-1]: "stored"}.get(mask.size, "")


def _fits(photo: Photo, mask: MaskSummary, encoding: MaskEncoding) -> tuple[float, float] | None:
    """How well the mask fits the photo's colours, upright and as stored. None if it is the same."""
    image = decode.with_short_side(photo.path, _SIDE).resize((_SIDE, _SIDE))
    upright = resized_mask(encoding.apply(Mask.of(mask.path)), (_SIDE, _SIDE))
    stored = np.asarray(decode.turned(Image.fromarray(upright), photo.orientation))
    if (upright == stored).all():
        return None
    pixels = np.asarray(image, float)

    def explained(labels: np.ndarray) -> float:
        within = sum(
            pixels[labels == n].var(axis=0).sum() * np.mean(labels == n) for n in np.unique(labels)
        )
        return 1 - within / max(pixels.var(axis=(0, 1)).sum(), 1e-9)

    return explained(upright), explained(stored)
