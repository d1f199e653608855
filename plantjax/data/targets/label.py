"""One class for each photo."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from plantjax.augment import Cropping
from plantjax.core.errors import UserError, indented_list
from plantjax.core.naming import naturally_sorted, short_list
from plantjax.data.index import Index, Sample
from plantjax.data.request import Request
from plantjax.data.targets import Labelled, SplitCounts, Target

_NUMBER = re.compile(r"[-+−<>]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)? ?(%|[cm]?m[2²]?|[km]?g)?", re.I)  # noqa: RUF001
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0+)?")
_RARE_PHOTOS = 5  # A number that fewer photos have is rare,
_RARE_SHARE = 0.05  # and so is a fraction with a smaller share of them.
_RARE_CLASS_NUMBER = 3  # For whole numbers that count up from 0 or 1, as those of classes do.
_OVERRIDE = "If they are classes, name them all in data.classes."


class LabelTarget(Target):
    name = "label"
    columns = ("label", "labels", "class", "class name", "category", "disease", "species")
    layout_hint = (
        "Lay the photos out as <class>/photo.jpg or train/<class>/photo.jpg, or list them in "
        "labels.csv or in data.table."
    )
    cropping = Cropping.ALWAYS

    def parse(self, index: Index, request: Request) -> Index:
        # macOS stores an accent apart from its letter, and other systems do not.
        samples = [
            sample
            if sample.target.isascii()
            else dataclasses.replace(sample, target=unicodedata.normalize("NFC", sample.target))
            for sample in index.samples
        ]
        return dataclasses.replace(index, samples=samples)

    def refusals(self, samples: Sequence[Sample], request: Request) -> list[str]:
        are_named = request.classes or request.folders
        return [] if are_named else _why_not_classes([sample.target for sample in samples])

    def read(self, labelled: Labelled) -> np.ndarray:
        return class_numbers([sample.target for sample in labelled.samples], labelled.classes)

    @staticmethod
    def class_of(sample: Sample) -> str:
        return sample.target

    def strata(self, samples: Sequence[Sample]) -> list[str]:
        return [sample.target for sample in samples]

    def category(self, sample: Sample) -> str:
        return sample.target

    def split_counts(self, splits: Mapping[str, Labelled]) -> SplitCounts:
        counts = [collections.Counter(s.target for s in part.samples) for part in splits.values()]
        rows = {name: [count[name] for count in counts] for name in splits["train"].classes}
        return SplitCounts("Photos per class and split", "class", rows)


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Each label's position in `classes`: int32 [N]."""
    number = {name: i for i, name in enumerate(classes)}
    if unknown := naturally_sorted(set(labels) - set(number)):
        raise UserError(
            f"These classes have photos to score, but none to train on:{indented_list(unknown)}\n"
            f"Classes are matched by name. The training classes are:{indented_list(classes)}"
        )
    return np.array([number[name] for name in labels], np.int32)


def _why_not_classes(labels: Sequence[str]) -> list[str]:
    """A message, if the labels look like measurements or like lists of other labels."""
    sizes = collections.Counter(labels)
    rare = _rare_numbers(sizes)
    if 2 * sum(map(sizes.__getitem__, rare)) > len(labels):
        return [
            f"The labels look like measurements, not classes: {len(rare):,} are numbers that few "
            f"photos have, such as {short_list(naturally_sorted(rare))}. Set data.target_column to "
            f"a column of classes, or for counts use the config count. {_OVERRIDE}"
        ]
    if lists := _combinations(sizes):
        return [
            "Some labels look like lists of other labels, but a classifier gives each photo one "
            f"class: {short_list(lists)}. Give each photo one label. {_OVERRIDE}"
        ]
    return []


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
