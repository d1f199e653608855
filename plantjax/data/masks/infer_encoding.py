"""Decides, once for a data set, what its masks mean; or says what is in doubt."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from plantjax.augment.preprocessing import IGNORED
from plantjax.core.errors import UserError, indented_list
from plantjax.data.masks import shapes
from plantjax.data.masks import values as mask_values
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import COLOUR, MaskSummary, text

KINDS = ("auto", "plant", "black_plant", "classes")
APART = 48  # How far two levels of a smoothed mask must be to count as two.
_TWO = ("background", "plant")
_MOST_CLASSES = 32


def decide(
    summaries: Sequence[MaskSummary], kind: str, named: Sequence[str], ignore: Sequence[str]
) -> MaskEncoding:
    """`kind`, `named` and `ignore` are data.mask_kind, data.mask_classes and data.mask_ignore."""
    ignored = {_value("data.mask_ignore", typed) for typed in ignore}
    given = _given_classes(named)
    levels = sorted({*given, *ignored}) if given else _levels(summaries)
    by_index = _reads_indices(summaries) and all(value < COLOUR for value in {*given, *ignored})
    reading = MaskEncoding(
        _TWO,
        {text(value): IGNORED for value in ignored},
        None,
        by_index,
        levels,
        summaries[0].in_smoothed_set,
        is_numbered_set=summaries[0].in_numbered_set,
    )

    def with_classes(by_value: Mapping[int, str]) -> MaskEncoding:
        names = list(dict.fromkeys(by_value.values()))
        labels = {text(value): names.index(name) for value, name in by_value.items()}
        return dataclasses.replace(
            reading,
            classes=tuple(names),
            levels=sorted({*by_value, *ignored}),
            labels=labels | dict(reading.labels),
        )

    if given:
        return with_classes(given)
    erased = (s.path for s in summaries if s.is_smoothed and levels == [0] and set(s.counts) - {0})
    if path := next(erased, None):
        raise UserError(
            f"{path} is all but black. If it held 0 and 1, JPEG has erased them; use PNG."
        )
    each = [set(reading.values_of(summary)) - ignored for summary in summaries]
    found = sorted(set().union(*each))
    if len(found) < 2:
        raise UserError(
            f"The masks, such as {summaries[0].path}, hold only the value {_listed(found)}. "
            "JPEG erases masks of 0 and 1; save those as PNG."
        )
    if kind == "auto":
        kind = _evident_kind(reading, summaries, each, found)
    if kind == "classes" and len(found) <= _MOST_CLASSES:
        return with_classes({value: text(value) for value in found})
    if kind in ("plant", "black_plant") and 0 in found:
        black = int(kind == "black_plant")
        return dataclasses.replace(reading, labels={"0": black, **reading.labels}, other=1 - black)
    raise UserError(
        f"The masks hold the values {_listed(found)}, which can be read in more than one way. "
        f"Set one of:{indented_list(_remedies(found, _along_edges(reading, summaries)))}"
    )


def _remedies(found: Sequence[int], edges: collections.Counter[int]) -> list[str]:
    """Those that keep every value apart come first, since the first is the one that gets tried."""
    background_first = ",".join(map(text, sorted(found, key=lambda value: -edges[value])))
    apart = {
        f"mask_classes={background_first}": "a class for each value, the background first",
        "mask_kind=classes": "a class for each value, and the lowest the background",
    }
    ignoring = {f"mask_ignore={text(found[-1])}": "that value marks unlabelled pixels"}
    merging = {
        "mask_kind=plant": "0 is background and all else plant, as for labelled leaves",
        "mask_kind=black_plant": "0 is plant and all else background",
    }
    remedies = (
        (apart if len(found) <= _MOST_CLASSES else {})
        | (ignoring if len(found) > 2 else {})
        | (merging if 0 in found else {})
    )
    return [f"data.{setting:<21}  {effect}" for setting, effect in remedies.items()]


def _reads_indices(summaries: Sequence[MaskSummary]) -> bool:
    """Not where an editor has renumbered the palettes, or other files give the colours alone."""
    colours = collections.defaultdict(set)
    for summary in summaries:
        for index, colour in summary.colours.items():
            colours[index].add(colour)
    plain = {value for summary in summaries if not summary.colours for value in summary.counts}
    black_elsewhere = any(0 in found for found in colours.values()) and colours[0] != {0}
    recoloured = any(len(found) > 1 for found in colours.values())
    shown_plainly = (plain - set(colours)) & set().union(*colours.values())
    return not (black_elsewhere or recoloured or shown_plainly)


def _evident_kind(
    reading: MaskEncoding,
    summaries: Sequence[MaskSummary],
    each: Sequence[set[int]],
    found: Sequence[int],
) -> str:
    """Empty where the masks leave doubt."""
    if not has_black_background(reading, summaries):  # It may be white.
        return ""
    if len(found) == 2 or (set(found) == {0, 1, 255} and not any({1, 255} <= own for own in each)):
        return "plant"
    # 255 is the usual value for unlabelled pixels, unless the numbering runs up to it or past it.
    if {1, 255} <= set(found) and 254 not in found and not reading.is_numbered_set:
        return ""
    # Leaves are numbered in turn, so that a plant has all the values of any with fewer leaves.
    by_size = sorted(each, key=len)
    nested = [fewer <= more for fewer, more in itertools.pairwise(by_size)]
    are_leaves = sum(nested) > 0.9 * len(nested) and len(by_size[0]) < len(found) - 2
    are_few = len(found) <= shapes.FEW_VALUES
    if len(found) > _MOST_CLASSES or (are_leaves and not are_few):
        return "plant"
    return "classes" if are_few and shapes.are_classes(reading, summaries) else ""


def has_black_background(reading: MaskEncoding, summaries: Sequence[MaskSummary]) -> bool:
    """Whether 0 is at least half of what is labelled along the edges, or the rest are instances."""
    edges = _along_edges(reading, summaries)
    return reading.is_numbered_set or 2 * edges[0] >= edges.total()


def _along_edges(
    reading: MaskEncoding, summaries: Sequence[MaskSummary]
) -> collections.Counter[int]:
    """Labelled pixels by value."""
    edges = collections.Counter[int]()
    for summary in summaries:
        edges.update(reading.values_of(summary, border=True))
    return collections.Counter({v: n for v, n in edges.items() if reading.label(v) != IGNORED})


def _levels(summaries: Sequence[MaskSummary]) -> list[int]:
    """The values around which the flat patches of smoothed masks gather."""
    counts = collections.Counter[int]()
    for summary in summaries:
        counts.update(summary.counts if summary.is_smoothed else {})
    values, pixels = np.array(counts.most_common(), int).reshape(-1, 2).T
    rgb, levels = mask_values.channels(values), [0]
    left = rgb.max(axis=1, initial=0) > APART
    least = pixels[left].sum() / 100
    while pixels[left].sum() > least:
        commonest = left.argmax()
        near = left & (np.abs(rgb - rgb[commonest]).max(axis=1) <= APART)
        levels += [int(values[commonest])] if pixels[near].sum() > least else []
        left &= ~near
    return levels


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
