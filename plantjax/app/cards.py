"""Predictions as HTML, with a card for each photo."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import DecodeOptions
from plantjax.core import html
from plantjax.data.images import decode
from plantjax.data.masks import drawing
from plantjax.data.masks.drawing import CLASS_COLOURS
from plantjax.runs import results
from plantjax.runs.explain.activation_maps import ActivationMap
from plantjax.runs.report import thumbnails
from plantjax.runs.trained_run import Prediction, TrainedRun

_SIDE = 480


@dataclasses.dataclass
class Card:
    """What is kept of a photo's prediction. Its pictures are drawn when they are first shown."""

    row: Prediction
    activations: ActivationMap | None
    mask: np.ndarray | None  # Reduced: a phone photo's takes 12 MB.
    pictures: list[str] | None = None

    @classmethod
    def of(cls, row: Prediction, activations: ActivationMap | None) -> "Card":
        if (mask := row.pop("mask", None)) is not None:
            reduced = Image.fromarray(mask)
            reduced.thumbnail((_SIDE, _SIDE), Image.Resampling.NEAREST, None)
            mask = np.asarray(reduced)
        return cls(row, activations, mask)

    def draw(self, source: bytes, reading: DecodeOptions) -> None:
        """The photo, and beside it its mask or its activation map."""
        if self.pictures or "error" in self.row:
            return
        if self.mask is None:
            self.pictures = thumbnails.with_map(source, reading, self.activations, _SIDE)
            return
        photo = decode.with_short_side(source, _SIDE, reading).resize(self.mask.shape[::-1])
        overlay = drawing.overlay(photo, self.mask)
        self.pictures = [thumbnails.embedded(picture, _SIDE) for picture in (photo, overlay)]


def about(run: TrainedRun) -> str:
    return html.render("app/about.html", run=run, score=results.main_score(run.result))


def grid(
    run: TrainedRun, rows: Sequence[Prediction], shown: Sequence[tuple[Prediction, list[str]]]
) -> str:
    """A message for each of all `rows` that has an error, and the cards of those `shown`."""
    return html.render(
        "app/cards.html",
        rows=rows,
        shown=shown,
        mask_classes=run.mask_classes,
        class_colours=CLASS_COLOURS.tolist(),
    )
