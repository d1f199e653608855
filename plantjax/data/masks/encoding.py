"""Which class each value in a data set's masks stands for."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from plantjax.augment.preprocessing import IGNORED
from plantjax.core.errors import UserError
from plantjax.data.masks.values import Counts, Mask, MaskSummary, channels, format_value


@dataclasses.dataclass(frozen=True)
class MaskEncoding:
    classes: Sequence[str]  # The first is the background.
    labels: Mapping[str, int]  # A value, as text -> its class index, or IGNORED.
    other: int | None  # The class of any value that is not in `labels`. None makes it an error.
    by_index: bool  # Whether a palette image's values are its indices rather than its colours.
    levels: Sequence[int]  # The values to which the pixels of a smoothed mask are rounded.
    is_smoothed_set: bool  # Whether the masks are anti-aliased, even those with few values.
    orientation: str = "auto"  # data.mask_orientation, for masks whose size does not reveal it.
    is_numbered_set: bool = False  # Whether values are instance ids, which are never rounded.

    def apply(self, mask: Mask) -> np.ndarray:
        """Returns each pixel's class index: uint8 [H, W]."""
        counts = mask.counts()
        present = np.array(list(counts))
        values = present if mask.palette is None or self.by_index else mask.palette[present]
        if mask.is_smoothed(counts, self.is_smoothed_set, self.is_numbered_set):
            values = _nearest(values, self.levels)
        table = np.zeros(max(counts) + 1, np.uint8)
        table[present] = np.array([self.label(value) for value in values.tolist()], np.uint8)
        return table[mask.values]

    def label(self, value: int) -> int | None:
        return self.labels.get(format_value(value), self.other)

    def values_of(self, summary: MaskSummary, border: bool = False) -> Counts:
        """Pixel counts by value, after rounding and palette lookup, of the mask or its border."""
        counts = summary.border if border else summary.counts
        present = np.array(list(counts), int)
        if summary.is_smoothed:
            present = _nearest(present, self.levels)
        elif summary.colours and not self.by_index:
            present = np.array([summary.colours[index] for index in counts])
        merged = collections.Counter[int]()
        for value, pixels in zip(present.tolist(), counts.values(), strict=True):
            merged[value] += pixels
        return merged

    def pixels(self, summaries: Sequence[MaskSummary]) -> dict[str, int]:
        """Pixel counts by class name. Raises if a value belongs to no class."""
        totals = collections.Counter[int | None]()
        for summary in summaries:
            for value, pixels in self.values_of(summary).items():
                if self.label(value) is None:
                    raise UserError(
                        f"{summary.path} has the value {format_value(value)}, which is none of "
                        f"{', '.join(self.labels)}. Add it to data.mask_classes or "
                        "data.mask_ignore."
                    )
                totals[self.label(value)] += pixels
        return {name: totals[number] for number, name in enumerate(self.classes)}

    def __str__(self) -> str:
        names = dict(enumerate(self.classes)) | {IGNORED: "ignored"}
        # A class that the user has not named is called by its value.
        unnamed = {name: "a class" if label else "the background" for label, name in names.items()}
        parts = [
            f"{value} is {unnamed[value] if value == names[label] else names[label]}"
            for value, label in self.labels.items()
        ]
        if self.other is not None:
            parts.append(f"the rest is {names[self.other]}")
        description = f"In the masks, {', '.join(parts)}."
        if way := {"upright": "upright", "stored": "as stored"}.get(self.orientation):
            description += f" Photos with an EXIF orientation were annotated {way}."
        return description


def _nearest(values: np.ndarray, levels: Sequence[int]) -> np.ndarray:
    """Rounds each of `values` [N] to the level that is nearest in RGB."""
    rgb, level_rgb = channels(values), channels(np.array(levels))
    return np.array(levels)[np.square(rgb[:, None] - level_rgb[None]).sum(axis=2).argmin(axis=1)]
