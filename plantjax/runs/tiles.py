"""Segments a large photo in overlapping tiles, each of which the model sees as a photo."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from plantjax.data.images import decode
from plantjax.runs.inference import Inference

_OVERLAP = 0.25  # At least, so that no kept pixel is near a tile's edge.


class _Span(NamedTuple):
    """Along one axis of the photo."""

    start: int
    stop: int
    kept: slice  # Up to the middle of the overlap with each neighbour.

    @property
    def kept_within(self) -> slice:
        return slice(self.kept.start - self.start, self.kept.stop - self.start)


class _Tiles(Sequence[Any]):
    """Cut only when they are asked for."""

    def __init__(self, photo: Image.Image, spans: Sequence[tuple[_Span, _Span]]) -> None:
        self._photo, self._spans = photo, spans

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(at, slice):
            return _Tiles(self._photo, self._spans[at])
        down, across = self._spans[at]
        return self._photo.crop((across.start, down.start, across.stop, down.stop))


def mask(inference: Inference, source: decode.Source, side: int) -> np.ndarray:
    """uint8 [H, W]. Beyond one batch, memory holds only the photo and this."""
    photo = decode.read(source, lambda *_: 1, inference.model.preprocessing.reading)
    photo.load()
    spans = list(itertools.product(_spans(photo.height, side), _spans(photo.width, side)))
    whole = np.zeros((photo.height, photo.width), np.uint8)
    for (down, across), found in zip(spans, inference.outputs(_Tiles(photo, spans)), strict=True):
        if isinstance(found, decode.UnreadablePhoto):
            raise found
        size = down.stop - down.start, across.stop - across.start
        tile = inference.mask(found.output, size)
        whole[down.kept, across.kept] = tile[down.kept_within, across.kept_within]
    return whole


def _spans(length: int, side: int) -> list[_Span]:
    side = min(side, length)
    count = 1 + math.ceil((length - side) / (side * (1 - _OVERLAP)))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    cuts = [0, *((a + side + b) // 2 for a, b in itertools.pairwise(starts)), length]
    return [_Span(start, start + side, slice(*cuts[i : i + 2])) for i, start in enumerate(starts)]
