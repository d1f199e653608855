"""Sliding-window inference: segments a large photo in overlapping tiles."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from plantjax.data.images import decode
from plantjax.runs.inference import Inference

_MIN_OVERLAP = 0.25  # Keeps the pixels that are used away from a tile's edge.


class _Span(NamedTuple):
    """A tile's extent along one axis of the photo."""

    start: int
    stop: int
    kept: slice  # The part that is used: up to the middle of the overlap with each neighbour.

    @property
    def kept_in_tile(self) -> slice:
        return slice(self.kept.start - self.start, self.kept.stop - self.start)


class _Tiles(Sequence[Any]):
    """A lazy sequence that crops each tile when it is accessed."""

    def __init__(self, photo: Image.Image, spans: Sequence[tuple[_Span, _Span]]) -> None:
        self._photo, self._spans = photo, spans

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: Any) -> Any:
        rows, columns = self._spans[index]
        return self._photo.crop((columns.start, rows.start, columns.stop, rows.stop))


def mask(inference: Inference, source: decode.Source, side: int) -> np.ndarray:
    """Returns class indices, uint8 [H, W]. Only one batch of tiles is in memory at a time."""
    photo = decode.read(source, lambda *_: 1, inference.model.preprocessing.reading)
    photo.load()
    spans = list(itertools.product(_spans(photo.height, side), _spans(photo.width, side)))
    full_mask = np.zeros((photo.height, photo.width), np.uint8)
    for (rows, columns), result in zip(spans, inference.outputs(_Tiles(photo, spans)), strict=True):
        if isinstance(result, decode.UnreadablePhoto):
            raise result
        size = rows.stop - rows.start, columns.stop - columns.start
        tile = inference.mask(result.output, size)
        full_mask[rows.kept, columns.kept] = tile[rows.kept_in_tile, columns.kept_in_tile]
    return full_mask


def _spans(length: int, side: int) -> list[_Span]:
    side = min(side, length)
    count = 1 + math.ceil((length - side) / (side * (1 - _MIN_OVERLAP)))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    cuts = [0, *((a + side + b) // 2 for a, b in itertools.pairwise(starts)), length]
    return [_Span(start, start + side, slice(*cuts[i : i + 2])) for i, start in enumerate(starts)]
