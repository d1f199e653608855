"""A whole number for each photo, given as text or counted in an instance mask."""

import collections
import dataclasses
import decimal
import re
from collections.abc import Mapping

import numpy as np

from plantjax.core.errors import UserError, indented_list
from plantjax.data.index import Index, Sample
from plantjax.data.masks import mask_set
from plantjax.data.request import Request
from plantjax.data.targets import Format, Labelled, SplitCounts, Target
from plantjax.data.targets.mask import MaskTarget

_PLAIN = r"\d{1,6}([.,]0{1,2})?"  # 1,000 or 1.000 could be a thousand.
_SCIENTIFIC = r"\d([.,]\d+)?[eE]\+?0*[0-5]"
_NUMBER = re.compile(f"{_PLAIN}|{_SCIENTIFIC}", re.ASCII)


class CountTarget(Target):
    name = "count"
    columns = (
        *("count", "counts", "leaf count", "leaves", "n leaves", "num leaves", "number of leaves"),
        *MaskTarget.columns,
    )
    formats = (Format.TEXT, Format.MASK)
    layout_hint = (
        "List them in labels.csv with the columns file and count, or lay the data out as "
        "CVPPP's, or as images/ beside masks/ with a value per leaf."
    )

    def parse(self, index: Index, request: Request) -> Index:
        samples = index.samples
        if index.has_masks:
            paths = [index.root / sample.target for sample in samples]
            counts = mask_set.leaf_counts(paths, request.mask_ignore)
            index = index.with_note(
                "A photo's count is the number of values in its mask, but for background."
            )
        else:
            counts = self._from_text(index)
        samples = [
            dataclasses.replace(sample, target=str(count))
            for sample, count in zip(samples, counts, strict=True)
        ]
        return dataclasses.replace(index, samples=samples, has_masks=False)

    def _from_text(self, index: Index) -> list[int]:
        samples = index.samples
        counts = [count for s in samples if (count := _whole_number(s.target)) is not None]
        if not counts and not index.table:
            raise UserError(f"Found no counts in {index.root}. {self.layout_hint}")
        if wrong := [f"{s.file}: {s.target!r}" for s in samples if _whole_number(s.target) is None]:
            raise UserError(
                "A count must be a whole number. Correct these, or name the column of counts "
                f"with data.target_column:{indented_list(wrong)}"
            )
        return counts

    def read(self, labelled: Labelled) -> np.ndarray:
        return np.array([int(sample.target) for sample in labelled.samples], np.int32)

    def category(self, sample: Sample) -> str:
        return sample.target

    def split_counts(self, splits: Mapping[str, Labelled]) -> SplitCounts:
        photos = [collections.Counter(self.read(split).tolist()) for split in splits.values()]
        rows = {n: [split[n] for split in photos] for n in sorted(set().union(*photos))}
        return SplitCounts("Photos per count and split", "count", rows)


def _whole_number(cell: str) -> int | None:
    if not _NUMBER.fullmatch(cell):
        return None
    number = decimal.Decimal(cell.replace(",", "."))
    return None if number % 1 else int(number)
