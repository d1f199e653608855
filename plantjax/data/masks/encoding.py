"""Which class each value in a data set's masks stands for."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from plantjax.augment.preprocessing import IGNORED
from plantjax.core.errors import UserError
from plantjax.data.masks import values as mask_values
from plantjax.data.masks.values import Counts, Mask, MaskSummary, text


@dataclasses.dataclass(frozen=True)
class MaskEncoding:
    classes: Sequence[str]  # The first is the background.
    labels: Mapping[str, int]  # A class number, or IGNORED, by value as text.
    other: int | None  # The class of any further value.
    by_index: bool  # Whether a palette image's values are its indices, and not its colours.
    levels: Sequence[int]  # What the pixels of a smoothed mask are rounded to.
    is_smoothed_set: bool  # Whether even a mask of few values has been smoothed.
    orientation: str = "auto"  # How a mask lies on a turned photo, where its size does not tell.
    is_numbered_set: bool = False  # Whether its values number instances, so that none is a shade.

    def apply(self, mask: Mask) -> np.ndarray:
        """Class numbers, uint8 [H, W]."""
        counts = mask.counts()
        found = np.array(list(counts))
        values = found if mask.palette is None or self.by_index else mask.palette[found]
        if mask.is_smoothed(counts, self.is_smoothed_set, self.is_numbered_set):
            values = _nearest(values, self.levels)
        labels = np.array(list(map(self.label, values.tolist())), np.uint8)
        if mask.values.dtype != np.uint8:
            return labels[np.searchsorted(found, mask.values)]
        table = np.zeros(256, np.uint8)
        table[found] = labels
        return table[mask.values]

    def label(self, value: int) -> int | None:
        return self.labels.get(text(value), self.other)

    def values_of(self, summary: MaskSummary, border: bool = False) -> Counts:
        counts = summary.border if border else summary.counts
        found = np.array(list(counts), int)
        if summary.is_smoothed:
            found = _nearest(found, self.levels)
        elif summary.colours and not self.by_index:
            found = np.array([summary.colours[index] for index in counts])
        merged = collections.Counter[int]()
        for value, pixels in zip(found.tolist(), counts.values(), strict=True):
            merged[value] += pixels
        return merged

    def pixels(self, summaries: Sequence[MaskSummary]) -> dict[str, int]:
        """By class. A value without one is an error."""
        totals = collections.Counter[int | None]()
        for summary in summaries:
            for value, pixels in self.values_of(summary).items():
                if self.label(value) is None:
                    raise UserError(
                        f"{summary.path} has the value {text(value)}, which is none of "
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
        rest = [] if self.other is None else [f"the rest is {names[self.other]}"]
        way = {"upright": "upright", "stored": "as stored"}.get(self.orientation)
        lie = f" On turned photos they lie {way}." if way else ""
        return f"In the masks, {', '.join(parts + rest)}.{lie}"


def _nearest(values: np.ndarray, levels: Sequence[int]) -> np.ndarray:
    own, theirs = mask_values.channels(values), mask_values.channels(np.array(levels))
    return np.array(levels)[np.square(own[:, None] - theirs[None]).sum(axis=2).argmin(axis=1)]
