"""Reads an Excel workbook's cells as text."""

import dataclasses
import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from plantjax.core.errors import UserError

SUFFIXES = (".xlsx", ".xlsm")
LOCK_PREFIX = "~$"


@dataclasses.dataclass(frozen=True)
class Worksheet:
    name: str
    rows: list[list[str]]  # From row 1, all equally wide, and without the empty columns.
    uncalculated: list[str]  # Cells, such as B2, whose formula has no saved result.


def read(path: Path) -> list[Worksheet]:
    """Reads the sheets that are visible and not empty."""
    if path.name.startswith(LOCK_PREFIX):
        raise UserError(
            f"{path} is the lock file that Excel keeps beside an open workbook. "
            f"Give the workbook, whose name has no {LOCK_PREFIX}."
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it drops.
            return _worksheets(path)
    except MemoryError:
        raise
    except Exception as error:  # On a damaged file, the parsers raise errors of many kinds.
        if reason := getattr(error, "strerror", None):
            raise UserError(f"Cannot read {path}: {reason}.") from error
        raise UserError(
            f"{path} is damaged, has a password, or is not an Excel workbook. "
            "Save it again as .xlsx or as CSV, with no password."
        ) from error


def _worksheets(path: Path) -> list[Worksheet]:
    import openpyxl  # Slow to import.

    # openpyxl gives either the formulas or their results.
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, keep_links=False)
        formulas = {
            sheet.title: [cell.coordinate for row in sheet for cell in row if cell.data_type == "f"]
            for sheet in book.worksheets
        }
        if any(formulas.values()):
            book = openpyxl.load_workbook(file, keep_links=False, data_only=True)
        # Libraries that cannot evaluate formulas save no result, or 0 and a recalculation flag.
        with zipfile.ZipFile(file) as archive:
            needs_recalculation = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    placeholders = (None, 0) if needs_recalculation else (None,)
    sheets = []
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible" and (rows := _rows(sheet)):
            results = (sheet[name] for name in formulas[sheet.title])
            missing = [
                c.coordinate for c in results if c.data_type == "n" and c.value in placeholders
            ]
            sheets.append(Worksheet(sheet.title, rows, missing))
    return sheets


def _rows(sheet: Any) -> list[list[str]]:
    rows = [[_cell_text(cell.value, cell.number_format) for cell in row] for row in sheet]
    for merged in sheet.merged_cells.ranges:  # A cell merged over several rows belongs to each.
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    columns = filter(any, zip(*rows, strict=True))
    return list(map(list, zip(*columns, strict=True)))


def _cell_text(value: object, number_format: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value % 1 == 0:
        digits = len(number_format) if re.fullmatch("0+", number_format) else 1  # As in 007.
        return f"{int(value):0{digits}}"
    return f"{value:.15g}" if isinstance(value, float) else str(value)  # Excel shows 15 digits.
