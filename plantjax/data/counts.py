"""Turns what a layout found into whole numbers of leaves."""

import dataclasses
import re
from collections.abc import Sequence

from plantjax.data.index import Index
from plantjax.data.masks import truth
from plantjax.errors import UserError, listing

_WHOLE = re.compile(r"(\d{1,6})(?:[.,]0{1,2})?", re.ASCII)  # 1,000 or 1.000 could be a thousand.


def counted(index: Index, ignore: Sequence[str]) -> Index:
    samples, notes = index.samples, index.notes
    if index.has_masks:
        counts = truth.leaf_counts([index.root / sample.target for sample in samples], ignore)
        notes = [*notes, "A photo's count is the number of values in its mask, but for background."]
    else:
        matches = [_WHOLE.fullmatch(sample.target) for sample in samples]
        if odd := [
            f"{s.file}: {s.target!r}" for s, m in zip(samples, matches, strict=True) if not m
        ]:
            raise UserError(
                "A count must be a whole number. Correct these, or name the column of counts "
                f"with data.target_column:{listing(odd)}"
            )
        counts = [int(match[1]) for match in matches if match]
    samples = [dataclasses.replace(s, target=str(n)) for s, n in zip(samples, counts, strict=True)]
    return dataclasses.replace(index, samples=samples, notes=notes, has_masks=False)
