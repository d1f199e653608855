"""Renders predictions as HTML, with one card per photo."""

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

_PICTURE_SIZE = 480


@dataclasses.dataclass
class Card:
    """One photo's prediction. The pictures are drawn when the card is first shown."""

    row: Prediction
    activations: ActivationMap | None
    mask: np.ndarray | None  # Downscaled, since the full mask of a phone photo takes 12 MB.
    pictures: list[str] | None = None

    @classmethod
    def from_prediction(cls, row: Prediction, activations: ActivationMap | None) -> "Card":
        if (mask := row.pop("mask", None)) is not None:
            downscaled = Image.fromarray(mask)
            downscaled.thumbnail((_PICTURE_SIZE, _PICTURE_SIZE), Image.Resampling.NEAREST, None)
            mask = np.asarray(downscaled)
        return cls(row, activations, mask)

    def draw(self, source: bytes, decode_options: DecodeOptions) -> None:
        """Fills `pictures` with the photo and an overlay of its mask or activation map."""
        if self.pictures or "error" in self.row:
            return
        if self.mask is None:
            self.pictures = thumbnails.with_map(
                source, decode_options, self.activations, _PICTURE_SIZE
            )
            return
        photo = decode.with_short_side(source, _PICTURE_SIZE, decode_options).resize(
            self.mask.shape[::-1]
        )
        overlay = drawing.overlay(photo, self.mask)
        self.pictures = [
            thumbnails.embedded(picture, _PICTURE_SIZE) for picture in (photo, overlay)
        ]


def about(run: TrainedRun) -> str:
    """Describes the run's model and main score, for the sidebar."""
    return html.render("app/about.html", run=run, score=results.main_score(run.result))


def grid(
    run: TrainedRun, rows: Sequence[Prediction], shown: Sequence[tuple[Prediction, list[str]]]
) -> str:
    """Renders the cards in `shown`, below a message for every row that has an error."""
    return html.render(
        "app/cards.html",
        rows=rows,
        shown=shown,
        mask_classes=run.mask_classes,
        class_colours=CLASS_COLOURS.tolist(),
    )
