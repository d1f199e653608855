"""The CSV files that plantjax writes, in which a spreadsheet never sees a formula."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from plantjax.core import storage

# Leading quotes are matched too, so that `unguard` undoes `guard` exactly.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")
# csv would leave these bare, and a spreadsheet would start a new row or cell after them.
_BREAKS = re.compile(r"[\r\t;]")


def guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write(path: Path, header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    with storage.replacing(path) as file:
        write_to(file, header, rows)


def write_to(file: TextIO, header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    plain = csv.writer(file, lineterminator="\n")
    quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in itertools.chain([header] if header else [], rows):
        is_risky = any(isinstance(cell, str) and _BREAKS.search(cell) for cell in row)
        (quoted if is_risky else plain).writerow(map(guard, row))


def cells(header: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[list[object]]:
    """A missing key leaves its cell empty."""
    return ([row.get(column, "") for column in header] for row in rows)


def write_records(path: Path, header: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    write(path, header, cells(header, rows))


def read_records(path: Path) -> list[dict[str, str]]:
    """Reads back what `write_records` wrote."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return [{name: unguard(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
