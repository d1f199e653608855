"""Reads a user's CSV file, however their spreadsheet saved it."""

import csv
import dataclasses
import io
import re
from collections.abc import Sequence
from pathlib import Path

from plantjax import csv_files
from plantjax.errors import UserError

FILE_COLUMNS = (
    *("file", "filename", "file path", "path", "image", "image path", "image file"),
    *("image name", "image id", "photo", "img", "id"),
)
_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 20


def column_key(name: str) -> str:
    """The form in which headers are compared: "File name" is "file_name" is "filename"."""
    return re.sub(r"[\s_-]", "", name).casefold()


@dataclasses.dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[list[str]]  # Each as wide as the header.
    lines: list[int]

    def find(self, names: Sequence[str]) -> str | None:
        """The header of the first of `names` that is there."""
        for name in names:
            found = [title for title in self.header if column_key(title) == column_key(name)]
            if len(found) > 1:
                raise UserError(f"{self.path} has {len(found)} columns named {name}. Rename one.")
            if found:
                return found[0]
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
    """The table under the first row that names one of `file_columns`."""
    wanted, lines = set(map(column_key, file_columns)), _lines(path)
    for start, line in enumerate(lines[:_HEADER_SEARCH_ROWS]):
        for separator in _SEPARATORS:
            titles = [title.strip(' \t\n"') for title in line.split(separator)]
            if sum(map(bool, titles)) > 1 and wanted & set(map(column_key, titles)):
                return _parse(path, lines, start, separator)
    if lines and column_key(lines[0].strip(' \n"')) in wanted:  # A plain list of photos.
        return _parse(path, lines, 0, ",")
    raise UserError(
        f"{path} has no header row with a column named "
        f"{' or '.join(file_columns[:5])}. Add such a row, or rename its column of files."
    )


def read_rows(path: Path) -> list[list[str]]:
    """Of a table that needs no header. Each has two cells or more."""
    lines = _lines(path)
    separator = max(_SEPARATORS, key=lambda mark: sum(mark in line for line in lines))
    return [
        [*cells, "", ""] for _, cells in _numbered_rows(path, lines, 0, separator) if any(cells)
    ]


def _lines(path: Path) -> list[str]:
    try:
        return io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _numbered_rows(
    path: Path, lines: list[str], start: int, separator: str
) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    numbered, line = [], start + 1
    try:
        for row in reader:
            cells = [
                csv_files.unguard(cell.replace("\N{NO-BREAK SPACE}", " ").strip()) for cell in row
            ]
            numbered.append((line, cells))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line} has a quote that is not closed, or stray ({error})."
        ) from error
    return numbered


def _parse(path: Path, lines: list[str], start: int, separator: str) -> Sheet:
    numbered = _numbered_rows(path, lines, start, separator)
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
