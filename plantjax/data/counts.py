"""Turns what a layout found into whole numbers of leaves."""

import dataclasses
import decimal
import re
from collections.abc import Sequence

from plantjax.data.index import Index
from plantjax.data.masks import truth
from plantjax.errors import UserError, listing

_PLAIN = r"\d{1,6}([.,]0{1,2})?"  # 1,000 or 1.000 could be a thousand.
_SCIENTIFIC = r"\d([.,]\d+)?[eE]\+?0*[0-5]"
_NUMBER = re.compile(f"{_PLAIN}|{_SCIENTIFIC}", re.ASCII)


def counted(index: Index, ignore: Sequence[str]) -> Index:
    samples, notes = index.samples, index.notes
    if index.has_masks:
        counts = truth.leaf_counts([index.root / sample.target for sample in samples], ignore)
        notes = [*notes, "A photo's count is the number of values in its mask, but for background."]
    else:
        if odd := [f"{s.file}: {s.target!r}" for s in samples if _whole(s.target) is None]:
            raise UserError(
                "A count must be a whole number. Correct these, or name the column of counts "
                f"with data.target_column:{listing(odd)}"
            )
        counts = [count for sample in samples if (count := _whole(sample.target)) is not None]
    samples = [dataclasses.replace(s, target=str(n)) for s, n in zip(samples, counts, strict=True)]
    return dataclasses.replace(index, samples=samples, notes=notes, has_masks=False)


def _whole(cell: str) -> int | None:
    if not _NUMBER.fullmatch(cell):
        return None
    number = decimal.Decimal(cell.replace(",", "."))
    return None if number % 1 else int(number)
