"""Refuses labels that are not classes: measurements, and lists of other labels."""

import collections
import re
from collections.abc import Collection, Sequence

from plantjax.errors import UserError
from plantjax.naming import in_a_line, naturally_sorted

_NUMBER = re.compile(r"[-+−<>]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)? ?(%|[cm]?m[2²]?|[km]?g)?", re.I)  # noqa: RUF001
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0+)?")
_RARE_PHOTOS = 5  # A number that fewer photos have is rare,
_RARE_SHARE = 0.05  # and so is a fraction with a smaller share of them.
_RARE_CLASS_NUMBER = 3  # For whole numbers that count up from 0 or 1, as those of classes do.
_OVERRIDE = "If they are classes, name them all in data.classes."


def check_are_classes(labels: Sequence[str]) -> None:
    """From each photo's label."""
    sizes = collections.Counter(labels)
    rare = _rare_numbers(sizes)
    if 2 * sum(map(sizes.__getitem__, rare)) > len(labels):
        raise UserError(
            f"The labels look like measurements, not classes: {len(rare):,} are numbers that few "
            f"photos have, such as {in_a_line(naturally_sorted(rare))}. Set data.target_column to "
            f"a column of classes, or for counts use the config count. {_OVERRIDE}"
        )
    if lists := _combinations(sizes):
        raise UserError(
            "Some labels look like lists of other labels, but a classifier gives each photo one "
            f"class: {in_a_line(lists)}. Give each photo one label. {_OVERRIDE}"
        )


def _rare_numbers(sizes: collections.Counter[str]) -> list[str]:
    numbers = list(filter(_NUMBER.fullmatch, sizes))
    whole = {int(match[1]) for match in map(_WHOLE.fullmatch, numbers) if match}
    are_whole = all(map(_WHOLE.fullmatch, numbers))
    if len(numbers) <= _RARE_PHOTOS:  # A few doses.
        return []
    least = max(_RARE_PHOTOS, _RARE_SHARE * sizes.total())
    if are_whole:
        least = _RARE_CLASS_NUMBER if max(map(abs, whole)) <= len(whole) else _RARE_PHOTOS
    return [number for number in numbers if sizes[number] < least]


def _combinations(labels: Collection[str]) -> list[str]:
    bare = {label: re.sub(r"""[\[\]'"]""", "", label).casefold() for label in labels}
    known = set(bare.values())

    def parts(text: str, separators: str) -> set[str]:
        found = {part.strip() for part in re.split(separators, text)} - {""}
        return found if len(found) > 1 else set()

    listed = collections.Counter(part for text in known for part in parts(text, "[;|]") or [text])

    def is_list(text: str) -> bool:
        is_shared = any(listed[part] > 1 for part in parts(text, "[;|]"))
        # Names hold spaces and commas too, so there every part has to be a label.
        splits = (parts(text, separators) for separators in ("[,+/&]| and ", r"[\s,]"))
        return is_shared or any(own and own <= known for own in splits)

    return naturally_sorted(
        label for label, text in bare.items() if not _NUMBER.fullmatch(text) and is_list(text)
    )
