"""Tells masks with a value per class from masks with a value per leaf, by the values' shapes."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from plantjax.augment.preprocessing import IGNORED
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import Mask, MaskSummary, text

T = TypeVar("T")
FEW_VALUES = 6  # With the background's. Up to here, values are more likely classes than leaves.
_MASKS_SAMPLED, _VALUES_SAMPLED = 12, 32
_NEIGHBOURS = np.ones((3, 3), bool)


class _Shape(NamedTuple):
    """Of one value in one mask."""

    is_scattered: bool  # Over several patches.
    is_enclosed: bool  # By other values, as a lesion is.
    is_solid: bool  # Stray pixels and shades along an edge are not.


def are_classes(reading: MaskEncoding, summaries: Sequence[MaskSummary]) -> bool:
    """A leaf is one patch that borders the background. Whether the values usually are not.

    Among few values, one that is unlike a leaf is enough. Among many leaves, some always are.
    """
    mixed = [summary for summary in summaries if len(_foreground(reading, summary)) > 1]
    by_value = collections.defaultdict(list)
    for summary in _sample(mixed or summaries, _MASKS_SAMPLED):
        for value, shape in _shapes(reading, summary):
            by_value[value].append(shape)
    if _mostly([shape.is_scattered for own in by_value.values() for shape in own]):
        return True
    return len(by_value) < FEW_VALUES and any(
        _mostly([shape.is_solid and (shape.is_scattered or shape.is_enclosed) for shape in own])
        for own in by_value.values()
    )


def _shapes(reading: MaskEncoding, summary: MaskSummary) -> Iterator[tuple[int, _Shape]]:
    from scipy import ndimage  # Slow to import.

    values = _sample(_foreground(reading, summary), _VALUES_SAMPLED)  # Class numbers have 8 bits.
    labels = {text(value): number for number, value in enumerate(values, 1)}
    numbering = dataclasses.replace(
        reading, labels={**labels, "0": 0, **reading.labels}, other=len(values) + 1
    )
    mask = numbering.apply(Mask.of(summary.path))
    outside = ndimage.maximum_filter((mask == 0) | (mask == IGNORED), 3)
    for number, box in enumerate(ndimage.find_objects(mask, len(values)), 1):
        if box:
            own = mask[box] == number
            sizes = np.bincount(ndimage.label(own, _NEIGHBOURS)[0].ravel())[1:]
            shape = _Shape(
                is_scattered=len(sizes[sizes > sizes.sum() / 20]) > 1,
                is_enclosed=not outside[box][own].any(),
                is_solid=ndimage.binary_erosion(own, _NEIGHBOURS).any(),
            )
            yield values[number - 1], shape


def _foreground(reading: MaskEncoding, summary: MaskSummary) -> list[int]:
    return [v for v in reading.values_of(summary) if v and reading.label(v) != IGNORED]


def _sample(items: Sequence[T], least: int) -> Sequence[T]:
    """Evenly spread, and fewer than twice the `least`."""
    return items[:: max(len(items) // least, 1)]


def _mostly(verdicts: Sequence[bool]) -> bool:
    return 2 * sum(verdicts) > len(verdicts)
