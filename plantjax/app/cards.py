"""Predictions as HTML, with a card for each photo."""

from collections.abc import Iterator, Sequence

import numpy as np

from plantjax import pages, thumbnails
from plantjax.data import decode
from plantjax.exhibits import CLASS_COLOURS
from plantjax.preprocessing import resized_mask
from plantjax.trained import Prediction, TrainedRun

_SIDE = 480


def about(run: TrainedRun) -> str:
    return pages.render("app/about.html", run=run)


def pictures(run: TrainedRun, photos: Sequence[bytes]) -> Iterator[list[str]]:
    """For each readable photo: itself, and beside it its mask or its activation map."""
    if run.has_maps and not run.mask_classes:
        for photo, activations in zip(photos, run.activation_maps(photos), strict=True):
            yield thumbnails.with_map(photo, activations, _SIDE)
    elif run.mask_classes:
        for photo, row in zip(photos, run.stream(photos), strict=True):
            yield _with_mask(photo, row["mask"])
    else:
        yield from (thumbnails.with_map(photo, None, _SIDE) for photo in photos)


def _with_mask(source: bytes, mask: np.ndarray) -> list[str]:
    photo = decode.with_short_side(source, _SIDE)
    photo.thumbnail((_SIDE, _SIDE))
    overlay = thumbnails.coloured(photo, resized_mask(mask, (photo.height, photo.width)))
    return [thumbnails.embedded(picture, _SIDE) for picture in (photo, overlay)]


def grid(
    run: TrainedRun, rows: Sequence[Prediction], shown: Sequence[tuple[Prediction, list[str]]]
) -> str:
    """A message for each of all `rows` that has an error, and the cards of those `shown`."""
    return pages.render(
        "app/cards.html",
        rows=rows,
        shown=shown,
        mask_classes=run.mask_classes,
        class_colours=CLASS_COLOURS.tolist(),
    )
