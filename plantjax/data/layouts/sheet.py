"""Reads a user's table, in whichever format, encoding and separator it was saved."""

import csv
import dataclasses
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from plantjax.core import csv_files
from plantjax.core.errors import UserError
from plantjax.data.layouts import workbooks

FILE_COLUMNS = (
    *("file", "filename", "file path", "path", "image", "image path", "image file"),
    *("image name", "image id", "photo", "img", "id"),
)
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers")  # Recognised, but not readable.
SUFFIXES = (".csv", ".tsv", ".txt", *workbooks.SUFFIXES, *_UNSUPPORTED)
FORMULA_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!")
_ENCODINGS = ("utf-8", "windows-1252")  # Tried in turn, where no byte-order mark names one.
_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 20

_NumberedRows = list[tuple[int, list[str]]]  # Rows, each with its line number.


class NotATable(UserError):
    """The file is not text or has no header, so it may not be meant as a table."""


def column_key(name: str) -> str:
    """Normalises a column name, so that "File name", "file_name" and "filename" are equal."""
    return re.sub(r"[\s_-]", "", name).casefold()


@dataclasses.dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[list[str]]  # Each as wide as the header.
    lines: list[int]  # Each row's line number, for messages.

    def find(self, names: Sequence[str]) -> str | None:
        """Returns the title of the first column in `names` that exists, as the header spells it."""
        for name in names:
            matches = [title for title in self.header if column_key(title) == column_key(name)]
            if len(matches) > 1:
                raise UserError(f"{self.path} has {len(matches)} columns named {name}. Rename one.")
            if matches:
                return matches[0]
        return None

    def require(self, names: Sequence[str], key: str) -> str:
        if title := self.find(names):
            return title
        raise UserError(
            f"{self.path} has no column named {' or '.join(names)}. "
            f"Set {key} to one of: {', '.join(self.header)}."
        )

    def cells(self, title: str) -> list[str]:
        position = self.header.index(title)
        return [row[position] for row in self.rows]


def read(path: Path, file_columns: Sequence[str]) -> Sheet:
    """Reads the table whose header is the first row that names one of `file_columns`."""
    wanted = set(map(column_key, file_columns))
    if path.suffix.lower() in workbooks.SUFFIXES:
        rows = _read_worksheet(path, lambda rows: _find_header(rows, wanted) is not None)
        if (start := _find_header([cells for _, cells in rows], wanted)) is not None:
            return _build_sheet(path, rows[start:], "")
    else:
        lines = _read_lines(path)
        first_rows = [
            max(
                ((separator, _titles(line, separator)) for separator in _SEPARATORS),
                key=lambda split: _is_header(split[1], wanted),
            )
            for line in lines[:_HEADER_SEARCH_ROWS]
        ]
        if (start := _find_header([titles for _, titles in first_rows], wanted)) is not None:
            separator = first_rows[start][0]
            return _build_sheet(path, _parse_csv(path, lines, start, separator), separator)
    raise NotATable(
        f"{path} has no header row with a column named "
        f"{' or '.join(file_columns[:5])}. Add such a row, or rename its column of files."
    )


def read_rows(path: Path, is_key: Callable[[str], bool] = bool) -> list[list[str]]:
    """Reads a table that may lack a header. In a workbook, it is the sheet with a key cell."""
    if path.suffix.lower() in workbooks.SUFFIXES:
        rows = _read_worksheet(path, lambda rows: any(is_key(cell) for row in rows for cell in row))
    else:
        lines = _read_lines(path)
        # Commas lose a tie, since they may be decimal commas.
        separator = max(_SEPARATORS[::-1], key=lambda mark: sum(mark in line for line in lines))
        rows = _parse_csv(path, lines, 0, separator)
    return [cells for _, cells in rows if any(cells)]


def candidates(paths: Iterable[Path]) -> list[Path]:
    """Sorts alternative tables, dropping unreadable formats if a readable one is among them."""
    tables = sorted(paths)
    return [path for path in tables if path.suffix.lower() not in _UNSUPPORTED] or tables


def _find_header(rows: Sequence[Sequence[str]], wanted: set[str]) -> int | None:
    first_rows = list(enumerate(rows[:_HEADER_SEARCH_ROWS]))
    headers = [i for i, titles in first_rows if _is_header(titles, wanted)]
    # A single title ranks last: it may head a plain list of photos, or be a table's caption.
    headers += [i for i, titles in first_rows if column_key("".join(titles)) in wanted]
    return next(iter(headers), None)


def _is_header(titles: Sequence[str], wanted: set[str]) -> bool:
    return sum(map(bool, titles)) > 1 and not wanted.isdisjoint(map(column_key, titles))


def _titles(line: str, separator: str) -> list[str]:
    return [title.strip(' \t\n"') for title in line.split(separator)]


def _read_worksheet(path: Path, is_wanted: Callable[[list[list[str]]], bool]) -> _NumberedRows:
    """Returns the rows of the only sheet that satisfies `is_wanted`, or [] if none does."""
    matches = [sheet for sheet in workbooks.read(path) if is_wanted(sheet.rows)]
    if len(matches) > 1:
        names = ", ".join(sheet.name for sheet in matches)
        raise UserError(
            f"{path} has a table on each of the sheets {names}. "
            "Join them, or hide or remove all but one."
        )
    if not matches:
        return []
    if cells := matches[0].uncalculated:
        raise UserError(
            f"{path} has formulas whose results were not saved, such as in {cells[0]}. "
            "Open it in Excel and save it, or put values in their place."
        )
    return [(line, list(map(_clean_cell, row))) for line, row in enumerate(matches[0].rows, 1)]


def _read_lines(path: Path) -> list[str]:
    from bs4 import UnicodeDammit  # Slow to import.

    if path.suffix.lower() in _UNSUPPORTED:
        raise UserError(f"plantjax cannot read {path.suffix} files. Save {path} as .xlsx or CSV.")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if not content:
        raise NotATable(f"{path} is empty.")
    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
    text, bom_encoding = decoded.unicode_markup or "", decoded.detector.sniffed_encoding
    is_guess = decoded.original_encoding not in ([bom_encoding] if bom_encoding else _ENCODINGS)
    if is_guess or decoded.contains_replacement_characters or "\0" in text:
        raise NotATable(
            f"{path} is damaged, or is not text in an encoding that plantjax reads. "
            'Save it as "CSV UTF-8", or as a workbook whose name ends in .xlsx.'
        )
    return io.StringIO(text, newline=None).readlines()


def _parse_csv(path: Path, lines: list[str], start: int, separator: str) -> _NumberedRows:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    numbered, line = [], start + 1
    try:
        for row in reader:
            numbered.append((line, list(map(_clean_cell, row))))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line} has a quote that is not closed or is misplaced ({error})."
        ) from error
    return numbered


def _clean_cell(cell: str) -> str:
    return csv_files.unescape_formula(cell.replace("\N{NO-BREAK SPACE}", " ").strip())


def _build_sheet(path: Path, numbered: _NumberedRows, separator: str) -> Sheet:
    header = numbered[0][1]
    sheet = Sheet(path, header, [], [])
    for line, row in numbered[1:]:
        if any(row[len(header) :]):
            raise UserError(
                f"{path}, line {line} has {len(row)} cells under {len(header)} columns. "
                f"Put quotes around text that holds {separator!r}."
            )
        if any(row) and row != header:
            sheet.rows.append((row + [""] * len(header))[: len(header)])
            sheet.lines.append(line)
    if not sheet.rows:
        raise UserError(f"{path} has no rows under its header.")
    return sheet
