"""Decides, once for a data set, which class each value in its masks stands for."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from plantjax.data.masks import values as mask_values
from plantjax.data.masks.values import COLOUR, Counts, Mask, Survey, text
from plantjax.errors import UserError
from plantjax.preprocessing import IGNORED

KINDS = ("auto", "plant", "black_plant", "classes")
_TWO = ("background", "plant")
_APART = 48  # How far two levels of a smoothed mask must be to count as two.
_MOST_CLASSES = 32


@dataclasses.dataclass(frozen=True)
class Meaning:
    classes: Sequence[str]  # The first is the background.
    labels: Mapping[str, int]  # A class number, or IGNORED, by value as text.
    other: int | None  # The class of any further value.
    by_index: bool  # Whether a palette image's values are its indices, and not its colours.
    levels: Sequence[int]  # What the pixels of a smoothed mask are rounded to.

    def apply(self, mask: Mask) -> np.ndarray:
        """Class numbers, uint8 [H, W]."""
        counts = mask.counts()
        found = np.array(list(counts))
        values = found if mask.palette is None or self.by_index else mask.palette[found]
        if mask.is_smoothed(counts):
            values = _nearest(values, self.levels)
        labels = np.array(list(map(self.label, values.tolist())), np.uint8)
        if mask.values.dtype != np.uint8:
            return labels[np.searchsorted(found, mask.values)]
        table = np.zeros(256, np.uint8)
        table[found] = labels
        return table[mask.values]

    def label(self, value: int) -> int | None:
        return self.labels.get(text(value), self.other)

    def values_of(self, survey: Survey, border: bool = False) -> Counts:
        counts = survey.border if border else survey.counts
        found = np.array(list(counts), int)
        if survey.is_smoothed:
            found = _nearest(found, self.levels)
        elif survey.colours and not self.by_index:
            found = np.array([survey.colours[index] for index in counts])
        merged = collections.Counter[int]()
        for value, pixels in zip(found.tolist(), counts.values(), strict=True):
            merged[value] += pixels
        return merged

    def pixels(self, surveys: Sequence[Survey]) -> dict[str, int]:
        """By class. A value without one is an error."""
        totals = collections.Counter[int | None]()
        for survey in surveys:
            for value, pixels in self.values_of(survey).items():
                if self.label(value) is None:
                    raise UserError(
                        f"{survey.path} has the value {text(value)}, which is none of "
                        f"{', '.join(self.labels)}. Add it to data.mask_classes or "
                        "data.mask_ignore."
                    )
                totals[self.label(value)] += pixels * (9 if survey.is_smoothed else 1)
        return {name: totals[number] for number, name in enumerate(self.classes)}

    def __str__(self) -> str:
        names = dict(enumerate(self.classes)) | {IGNORED: "ignored"}
        parts = [f"{value} is {names[label]}" for value, label in self.labels.items()]
        rest = [] if self.other is None else [f"the rest is {names[self.other]}"]
        return f"In the masks, {', '.join(parts + rest)}."


def decide(
    surveys: Sequence[Survey], kind: str, named: Sequence[str], ignore: Sequence[str]
) -> Meaning:
    """`kind`, `named` and `ignore` are data.mask_kind, data.mask_classes and data.mask_ignore."""
    ignored = {_value("data.mask_ignore", typed) for typed in ignore}
    given = _given_classes(named)
    levels = sorted({*given, *ignored}) if given else _levels(surveys)
    by_index = reads_indices(surveys) and all(value < COLOUR for value in {*given, *ignored})
    reading = Meaning(_TWO, {text(value): IGNORED for value in ignored}, None, by_index, levels)

    def with_classes(by_value: Mapping[int, str]) -> Meaning:
        names = list(dict.fromkeys(by_value.values()))
        labels = {text(value): names.index(name) for value, name in by_value.items()}
        return dataclasses.replace(
            reading, classes=tuple(names), labels=labels | dict(reading.labels)
        )

    if given:
        return with_classes(given)
    each = [set(reading.values_of(survey)) - ignored for survey in surveys]
    found = sorted(set().union(*each))
    if len(found) < 2:
        raise UserError(
            f"The masks, such as {surveys[0].path}, hold only the value {_listed(found)}. "
            "If they were 0 and 1, JPEG has erased them; save them as PNG."
        )
    if kind == "auto":
        kind = _evident_kind(reading, surveys, each, found)
    if kind == "classes" and len(found) <= _MOST_CLASSES:
        return with_classes({value: text(value) for value in found})
    if kind in ("plant", "black_plant") and 0 in found:
        black = int(kind == "black_plant")
        return dataclasses.replace(reading, labels={"0": black, **reading.labels}, other=1 - black)
    raise UserError(
        f"The masks hold the values {_listed(found)}, which can be read in more than one way. "
        "Set one of:\n"
        "  data.mask_kind=plant        0 is background and all else plant, as for labelled leaves\n"
        "  data.mask_kind=black_plant  0 is plant and all else background\n"
        "  data.mask_kind=classes      each value is a class, and the lowest the background\n"
        f"  data.mask_classes=soil={text(found[0])},crop={text(found[1])}  names each value\n"
        "data.mask_ignore names a value that marks unlabelled pixels."
    )


def reads_indices(surveys: Sequence[Survey]) -> bool:
    """Not where an editor has renumbered the palettes, or other files give the colours alone."""
    colours = collections.defaultdict(set)
    for survey in surveys:
        for index, colour in survey.colours.items():
            colours[index].add(colour)
    plain = {value for survey in surveys if not survey.colours for value in survey.counts}
    black_elsewhere = any(0 in found for found in colours.values()) and colours[0] != {0}
    recoloured = any(len(found) > 1 for found in colours.values())
    shown_plainly = (plain - set(colours)) & set().union(*colours.values())
    return not (black_elsewhere or recoloured or shown_plainly)


def _evident_kind(
    reading: Meaning, surveys: Sequence[Survey], each: Sequence[set[int]], found: Sequence[int]
) -> str:
    """Empty where the masks leave doubt."""
    border = collections.Counter[int]()
    for survey in surveys:
        border.update(reading.values_of(survey, border=True))
    if border[0] < 0.1 * border.total() and len(found) <= 2:  # Perhaps the plant is black.
        return ""
    if len(found) == 2 or (set(found) == {0, 1, 255} and not any({1, 255} <= own for own in each)):
        return "plant"
    if 255 in found and 1 in found:  # The usual value for unlabelled pixels.
        return ""
    # Leaves are numbered in turn, so that a plant has all the values of any with fewer leaves.
    by_size = sorted(each, key=len)
    nested = np.mean([fewer <= more for fewer, more in itertools.pairwise(by_size)] or 0)
    if len(found) > _MOST_CLASSES or (
        len(found) > 6 and nested > 0.9 and len(by_size[0]) < len(found) - 2
    ):
        return "plant"
    return "classes" if len(found) <= 6 and _are_scattered(reading, surveys) else ""


def _are_scattered(reading: Meaning, surveys: Sequence[Survey]) -> bool:
    """Whether a value usually covers several patches of one mask, as a class does and no leaf."""
    from scipy import ndimage  # Slow to import.

    patches = []
    for survey in surveys[:: max(len(surveys) // 12, 1)]:
        own = [value for value in reading.values_of(survey) if value]
        labels = {text(value): i for i, value in enumerate(own, 1)} | dict(reading.labels)
        numbered = dataclasses.replace(reading, labels=labels, other=0)
        mask = numbered.apply(Mask.of(survey.path.read_bytes()))
        for number in range(1, len(own) + 1):
            sizes = np.bincount(ndimage.label(mask == number, np.ones((3, 3)))[0].ravel())[1:]
            patches += [np.sum(sizes > sizes.sum() / 20)] if len(sizes) else []
    return bool(patches) and np.median(patches) > 1


def _levels(surveys: Sequence[Survey]) -> list[int]:
    """The values around which the flat patches of smoothed masks gather."""
    counts = collections.Counter[int]()
    for survey in surveys:
        counts.update(survey.counts if survey.is_smoothed else {})
    values, pixels = np.array(counts.most_common(), int).reshape(-1, 2).T
    rgb, levels = mask_values.channels(values), [0]
    left = rgb.max(axis=1, initial=0) > _APART
    least = pixels[left].sum() / 100
    while pixels[left].sum() > least:
        commonest = left.argmax()
        near = left & (np.abs(rgb - rgb[commonest]).max(axis=1) <= _APART)
        levels += [int(values[commonest])] if pixels[near].sum() > least else []
        left &= ~near
    return levels


def _nearest(values: np.ndarray, levels: Sequence[int]) -> np.ndarray:
    own, theirs = mask_values.channels(values), mask_values.channels(np.array(levels))
    return np.array(levels)[np.square(own[:, None] - theirs[None]).sum(axis=2).argmin(axis=1)]


def _given_classes(named: Sequence[str]) -> dict[int, str]:
    given = {}
    for entry in named:
        name, _, typed = (part.strip() for part in entry.rpartition("="))
        given[_value("data.mask_classes", typed)] = name or typed
    if named and (len(given) < len(named) or not 2 <= len(set(given.values())) <= _MOST_CLASSES):
        raise UserError(
            f"data.mask_classes needs 2 to {_MOST_CLASSES} classes and each value once, as in "
            "soil=0,crop=1,weed=2."
        )
    return given


def _value(key: str, typed: str) -> int:
    if (value := mask_values.parsed(typed)) is None:
        raise UserError(f"{key} takes values such as 255 or #00ff00, not {typed!r}.")
    return value


def _listed(values: Sequence[int]) -> str:
    rest = f" and {len(values) - 12} more" if len(values) > 12 else ""
    return ", ".join(map(text, values[:12])) + rest
