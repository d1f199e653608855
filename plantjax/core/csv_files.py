"""Writes and reads CSV files, escaping any cell that a spreadsheet would run as a formula."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from plantjax.core import storage

# Leading quotes are matched too, so that `unescape_formula` undoes `_escape_formula` exactly.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")
# The csv module does not quote these, but a spreadsheet starts a new row or cell after them.
_SEPARATORS = re.compile(r"[\r\t;]")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Removes the quote that `write` puts before a cell that looks like a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write(path: Path, header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    with storage.atomic_write(path) as file:
        write_to(file, header, rows)


def write_to(file: TextIO, header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    plain = csv.writer(file, lineterminator="\n")
    quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in itertools.chain([header] if header else [], rows):
        needs_quotes = any(isinstance(cell, str) and _SEPARATORS.search(cell) for cell in row)
        (quoted if needs_quotes else plain).writerow(map(_escape_formula, row))


def cells(header: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[list[object]]:
    """Converts dicts to rows in the order of `header`. A missing key gives an empty cell."""
    return ([row.get(column, "") for column in header] for row in rows)


def write_records(path: Path, header: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    write(path, header, cells(header, rows))


def read_records(path: Path) -> list[dict[str, str]]:
    """Reads back what `write_records` wrote."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return [
            {name: unescape_formula(cell) for name, cell in row.items()}
            for row in csv.DictReader(file)
        ]
