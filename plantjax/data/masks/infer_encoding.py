"""Infers what a data set's mask values mean, or raises with the settings that would say so."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from plantjax.augment.preprocessing import IGNORED
from plantjax.core.errors import UserError, indented_list
from plantjax.data.masks import shapes
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.values import COLOUR, MaskSummary, channels, format_value, parse_value

KINDS = ("auto", "plant", "black_plant", "classes")
MIN_LEVEL_GAP = 48  # In a smoothed mask, values that are closer than this are the same level.
_MAX_CLASSES = 32


def decide(
    summaries: Sequence[MaskSummary], kind: str, class_specs: Sequence[str], ignore: Sequence[str]
) -> MaskEncoding:
    """The last three arguments are data.mask_kind, data.mask_classes and data.mask_ignore."""
    ignored = {_parse_setting("data.mask_ignore", text) for text in ignore}
    given = _parse_classes(class_specs)
    levels = _infer_levels(summaries)
    names_colours = any(value >= COLOUR for value in {*given, *ignored})
    # It can already round and look up values, but assigns no classes yet.
    base = MaskEncoding(
        classes=("background", "plant"),
        labels={format_value(value): IGNORED for value in ignored},
        other=None,
        by_index=_has_consistent_palettes(summaries) and not names_colours,
        levels=levels,
        is_smoothed_set=summaries[0].in_smoothed_set,
        is_numbered_set=summaries[0].in_numbered_set,
    )

    def with_classes(by_value: Mapping[int, str]) -> MaskEncoding:
        names = list(dict.fromkeys(by_value.values()))
        labels = {format_value(value): names.index(name) for value, name in by_value.items()}
        return dataclasses.replace(
            base,
            classes=tuple(names),
            levels=sorted({*by_value, *ignored}),
            labels=labels | dict(base.labels),
        )

    if given:
        return with_classes(given)
    erased = (s.path for s in summaries if s.is_smoothed and levels == [0] and set(s.counts) - {0})
    if path := next(erased, None):
        raise UserError(
            f"{path} is almost entirely black. If it held 0 and 1, JPEG has erased them; use PNG."
        )
    value_sets = [set(base.values_of(summary)) - ignored for summary in summaries]
    values = sorted(set().union(*value_sets))
    if len(values) < 2:
        raise UserError(
            f"The masks, such as {summaries[0].path}, hold only the value {_listed(values)}. "
            "JPEG erases masks of 0 and 1; save those as PNG."
        )
    if kind == "auto":
        kind = _infer_kind(base, summaries, value_sets, values)
    if kind == "classes" and len(values) <= _MAX_CLASSES:
        return with_classes({value: format_value(value) for value in values})
    if kind in ("plant", "black_plant") and 0 in values:
        black = int(kind == "black_plant")
        return dataclasses.replace(base, labels={"0": black, **base.labels}, other=1 - black)
    raise UserError(
        f"The masks hold the values {_listed(values)}, which can be read in more than one way. "
        f"Set one of:{indented_list(_remedies(values, _border_counts(base, summaries)))}"
    )


def _remedies(values: Sequence[int], border: Counter[int]) -> list[str]:
    """Settings to suggest. Users try the first, so those that merge no values come first."""
    ordered = ",".join(map(format_value, sorted(values, key=lambda value: -border[value])))
    remedies = {}
    if len(values) <= _MAX_CLASSES:
        remedies[f"mask_classes={ordered}"] = "a class for each value, the background first"
        remedies["mask_kind=classes"] = "a class for each value, and the lowest the background"
    if len(values) > 2:
        remedies[f"mask_ignore={format_value(values[-1])}"] = "that value marks unlabelled pixels"
    if 0 in values:
        remedies["mask_kind=plant"] = "0 is background and all else plant, as for labelled leaves"
        remedies["mask_kind=black_plant"] = "0 is plant and all else background"
    return [f"data.{setting:<21}  {effect}" for setting, effect in remedies.items()]


def _has_consistent_palettes(summaries: Sequence[MaskSummary]) -> bool:
    """Whether palette indices mean the same in every file. If not, their colours are used."""
    colours = defaultdict(set)
    for summary in summaries:
        for index, colour in summary.colours.items():
            colours[index].add(colour)
    all_colours = set().union(*colours.values())
    unindexed = {value for summary in summaries if not summary.colours for value in summary.counts}
    black_has_moved = 0 in all_colours and colours[0] != {0}
    palettes_differ = any(len(index_colours) > 1 for index_colours in colours.values())
    others_use_colours = (unindexed - set(colours)) & all_colours
    return not (black_has_moved or palettes_differ or others_use_colours)


def _infer_kind(
    base: MaskEncoding,
    summaries: Sequence[MaskSummary],
    value_sets: Sequence[set[int]],
    values: Sequence[int],
) -> str:
    """Returns "plant" or "classes", or "" if the masks are ambiguous."""
    if not has_black_background(base, summaries):  # The plant may be black on white.
        return ""
    is_1_or_255 = set(values) == {0, 1, 255} and not any({1, 255} <= used for used in value_sets)
    if len(values) == 2 or is_1_or_255:
        return "plant"
    # 255 is the usual value for unlabelled pixels, unless the instance ids reach it.
    if {1, 255} <= set(values) and 254 not in values and not base.is_numbered_set:
        return ""
    # Leaves are numbered consecutively, so a mask has every value of a mask with fewer leaves.
    by_size = sorted(value_sets, key=len)
    nested = [fewer <= more for fewer, more in itertools.pairwise(by_size)]
    are_leaves = sum(nested) > 0.9 * len(nested) and len(by_size[0]) < len(values) - 2
    are_few = len(values) <= shapes.FEW_VALUES
    if len(values) > _MAX_CLASSES or (are_leaves and not are_few):
        return "plant"
    return "classes" if are_few and shapes.look_like_classes(base, summaries) else ""


def has_black_background(base: MaskEncoding, summaries: Sequence[MaskSummary]) -> bool:
    """Whether 0 covers half of the labelled border. With instance ids, 0 is always background."""
    border = _border_counts(base, summaries)
    return base.is_numbered_set or 2 * border[0] >= border.total()


def _border_counts(base: MaskEncoding, summaries: Sequence[MaskSummary]) -> Counter[int]:
    """Pixel counts by value along the masks' borders, without the ignored values."""
    border = Counter[int]()
    for summary in summaries:
        border.update(base.values_of(summary, border=True))
    return Counter({v: n for v, n in border.items() if base.label(v) != IGNORED})


def _infer_levels(summaries: Sequence[MaskSummary]) -> list[int]:
    """The true values of smoothed masks: the modes of the histogram of their flat patches."""
    counts = Counter[int]()
    for summary in summaries:
        counts.update(summary.counts if summary.is_smoothed else {})
    values, pixels = np.array(counts.most_common(), int).reshape(-1, 2).T
    rgb, levels = channels(values), [0]
    remaining = rgb.max(axis=1, initial=0) > MIN_LEVEL_GAP
    min_pixels = pixels[remaining].sum() / 100
    while pixels[remaining].sum() > min_pixels:
        mode = remaining.argmax()  # The values are sorted by frequency.
        near = remaining & (np.abs(rgb - rgb[mode]).max(axis=1) <= MIN_LEVEL_GAP)
        if pixels[near].sum() > min_pixels:
            levels.append(int(values[mode]))
        remaining &= ~near
    return levels


def _parse_classes(class_specs: Sequence[str]) -> dict[int, str]:
    """Parses data.mask_classes into value -> class name."""
    given = {}
    for entry in class_specs:
        name, _, text = (part.strip() for part in entry.rpartition("="))
        given[_parse_setting("data.mask_classes", text)] = name or text
    num_classes = len(set(given.values()))
    if class_specs and (len(given) < len(class_specs) or not 2 <= num_classes <= _MAX_CLASSES):
        raise UserError(
            f"data.mask_classes needs 2 to {_MAX_CLASSES} classes and each value once, as in "
            "soil=0,crop=1,weed=2."
        )
    return given


def _parse_setting(key: str, text: str) -> int:
    if (value := parse_value(text)) is None:
        raise UserError(f"{key} takes values such as 255 or #00ff00, not {text!r}.")
    return value


def _listed(values: Sequence[int]) -> str:
    rest = f" and {len(values) - 12} more" if len(values) > 12 else ""
    return ", ".join(map(format_value, values[:12])) + rest
