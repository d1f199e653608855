"""Tells semantic masks (a value per class) from instance masks (a value per leaf) by shape."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plantjax.augment.preprocessing import IGNORED
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import Mask, MaskSummary, format_value

FEW_VALUES = 6  # Up to this many values, with the background, classes are likelier than leaves.
_MASKS_SAMPLED, _VALUES_SAMPLED = 12, 32
_NEIGHBOURS = np.ones((3, 3), bool)


class _Shape(NamedTuple):
    """The region that one value covers in one mask."""

    is_scattered: bool  # It has several sizeable connected components.
    is_enclosed: bool  # It does not touch the background, like a lesion inside a leaf.
    is_solid: bool  # It survives erosion, unlike stray pixels and anti-aliased edges.


def look_like_classes(encoding: MaskEncoding, summaries: Sequence[MaskSummary]) -> bool:
    """Whether the values are unlike leaves, which are single regions that touch the background.

    With few values, one that is usually unlike a leaf is enough. Among many leaves some always
    are, so then most regions must be scattered.
    """
    multivalued = [summary for summary in summaries if len(_foreground(encoding, summary)) > 1]
    by_value = collections.defaultdict(list)
    for summary in _sample(multivalued or summaries, _MASKS_SAMPLED):
        for value, shape in _shapes(encoding, summary):
            by_value[value].append(shape)
    if _majority([shape.is_scattered for shapes in by_value.values() for shape in shapes]):
        return True
    return len(by_value) < FEW_VALUES and any(
        _majority([s.is_solid and (s.is_scattered or s.is_enclosed) for s in shapes])
        for shapes in by_value.values()
    )


def _shapes(encoding: MaskEncoding, summary: MaskSummary) -> Iterator[tuple[int, _Shape]]:
    from scipy import ndimage  # Slow to import.

    values = _sample(_foreground(encoding, summary), _VALUES_SAMPLED)  # Labels must fit in uint8.
    labels = {format_value(value): number for number, value in enumerate(values, 1)}
    per_value = dataclasses.replace(
        encoding, labels={**labels, "0": 0, **encoding.labels}, other=len(values) + 1
    )
    mask = per_value.apply(Mask.of(summary.path))
    near_background = ndimage.maximum_filter((mask == 0) | (mask == IGNORED), 3)
    for number, box in enumerate(ndimage.find_objects(mask, len(values)), 1):
        if box:
            region = mask[box] == number
            sizes = np.bincount(ndimage.label(region, _NEIGHBOURS)[0].ravel())[1:]
            shape = _Shape(
                is_scattered=len(sizes[sizes > sizes.sum() / 20]) > 1,
                is_enclosed=not near_background[box][region].any(),
                is_solid=ndimage.binary_erosion(region, _NEIGHBOURS).any(),
            )
            yield values[number - 1], shape


def _foreground(encoding: MaskEncoding, summary: MaskSummary) -> list[int]:
    return [v for v in encoding.values_of(summary) if v and encoding.label(v) != IGNORED]


def _sample[T](items: Sequence[T], min_size: int) -> Sequence[T]:
    """Evenly spaced items: all of them, or between `min_size` and twice as many."""
    return items[:: max(len(items) // min_size, 1)]


def _majority(verdicts: Sequence[bool]) -> bool:
    return 2 * sum(verdicts) > len(verdicts)
