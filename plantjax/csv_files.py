"""The CSV files that plantjax writes, in which a spreadsheet never sees a formula."""

import csv
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from plantjax import storage

# Leading quotes are matched too, so that `unguard` undoes `guard` exactly.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")


def guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write(path: Path, header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    with storage.replacing(path) as file:
        plain = csv.writer(file, lineterminator="\n")
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in itertools.chain([header] if header else [], rows):
            # csv would leave a carriage return bare, and so start a new row with what follows it.
            writer = (
                quoted if any(isinstance(cell, str) and "\r" in cell for cell in row) else plain
            )
            writer.writerow(map(guard, row))


def write_records(path: Path, header: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Like `write`, from mappings. A missing key leaves its cell empty."""
    write(path, header, ([row.get(column, "") for column in header] for row in rows))


def read_records(path: Path) -> list[dict[str, str]]:
    """Reads back what `write_records` wrote."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return [{name: unguard(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
