"""A table with a row per photo: DIR/labels.csv, or data.table."""

import collections
import functools
import itertools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from plantjax.data import files, sheet
from plantjax.data.index import Index, Request, Sample, split_named
from plantjax.errors import UserError, listing

DEFAULT_NAME = "labels.csv"


def read(root: Path, request: Request) -> Index | None:
    path = _table_path(root, request)
    if path is None:
        return None
    file_columns = [request.file_column] if request.file_column else sheet.FILE_COLUMNS
    table = sheet.read(path, file_columns)
    file_title = table.require(file_columns, "data.file_column")
    target_title = table.require(request.target_columns, "data.target_column")
    names, targets = table.cells(file_title), table.cells(target_title)
    splits = _splits(table, request.split_column)

    finder = _Finder([path.parent, path.parent / "images", root, root / "images"])
    first_rows: dict[str, int] = {}
    samples: dict[int, Sample] = {}
    problems = []
    for row, line in enumerate(table.lines):
        photos = finder.matches(names[row])
        if len(photos) != 1:
            found = " or ".join(map(str, photos))
            problem = f"could be {found}" if photos else "is not beside the table, nor in images/"
            problems.append(f"line {line}: {names[row]!r} {problem}")
            continue
        sample = Sample(files.relative(photos[0], root), targets[row], splits[row])
        first = first_rows.setdefault(sample.file, row)
        if not sample.target:
            problems.append(f"line {line}: {names[row]} has no {target_title}")
        elif samples.setdefault(first, sample) != sample:
            problems.append(f"line {line}: {names[row]} differs from line {table.lines[first]}")
    if problems:
        raise UserError(f"Correct or remove these rows of {path}:{listing(problems)}")

    notes = [f"Labels are the column {target_title} of {path}."]
    if unlisted := finder.count_beside(root, list(first_rows)) - len(samples):
        notes.append(f"Left out {unlisted:,} photos that have no row in {path}.")
    columns = {
        title: [table.rows[row][i] for row in samples] for i, title in enumerate(table.header)
    }
    groups = "group" if any(_optional(table, "group")) else ""
    return Index(root, list(samples.values()), columns, notes, groups)


def default_table(root: Path) -> Path | None:
    return next((path for path in root.iterdir() if path.name.lower() == DEFAULT_NAME), None)


def _table_path(root: Path, request: Request) -> Path | None:
    if not request.table:
        return default_table(root)
    for path in (root / request.table, Path(request.table).expanduser()):
        if path.is_file():
            return Path(os.path.abspath(path))
    raise UserError(f"data.table={request.table} is not a file, here or in {root}.")


def _optional(table: sheet.Sheet, name: str) -> list[str]:
    title = table.find([name])
    return table.cells(title) if title else [""] * len(table.rows)


def _splits(table: sheet.Sheet, column: str) -> list[str]:
    """From the named column, from `split`, or from any column that holds only splits."""
    by_content = [title for title in table.header if all(map(split_named, table.cells(title)))]
    title = table.require([column], "data.split_column") if column else table.find(["split"])
    if title is None and len(by_content) > 1:
        raise UserError(
            f"{table.path} has several columns of splits. "
            f"Set data.split_column to one of: {', '.join(by_content)}."
        )
    cells = _optional(table, title or next(iter(by_content), "split"))
    numbered = zip(table.lines, cells, strict=True)
    if any(cells) and (odd := [f"line {n}: {c!r}" for n, c in numbered if not split_named(c)]):
        raise UserError(f"Each split in {table.path} must be train, val or test:{listing(odd)}")
    return list(map(split_named, cells))


class _Finder:
    """Finds a row's photo. Case, the extension and the kind of slash need not match."""

    def __init__(self, bases: Sequence[Path]) -> None:
        self._bases = list(dict.fromkeys(bases))
        self._listing = functools.cache(self._list)

    def matches(self, name: str) -> list[Path]:
        *folders, leaf = name.replace("\\", "/").split("/")
        places = ["/".join(folders)]
        if folders and (not folders[0] or folders[0].endswith(":")):
            # A full path: try its ends here first, so that a copy of the data reads its own photos.
            places = ["/".join(folders[i:]) for i in range(1, len(folders) + 1)] + places
        for place, base in itertools.product(places, self._bases):
            if found := self._listing(base, place).get(loose_name(leaf)):
                return [photo for photo in found if photo.name == leaf] or found
        return []

    def count_beside(self, root: Path, listed: list[str]) -> int:
        """How many photos there are in the folders of the `listed` ones."""
        folders = {os.path.dirname(file) for file in listed}
        return sum(len(set().union(*self._listing(root, folder).values())) for folder in folders)

    @staticmethod
    def _list(base: Path, inner: str) -> dict[str, list[Path]]:
        folder = Path(os.path.normpath(base / inner))
        photos = collections.defaultdict(list)
        for photo in files.contents(folder)[0] if os.path.isdir(folder) else []:
            photos[loose_name(photo.name)].append(photo)
            photos[loose_name(photo.stem)].append(photo)
        return photos


def loose_name(name: str) -> str:
    # macOS stores accents apart from their letters, and Windows ignores case.
    return unicodedata.normalize("NFKC", name).casefold()
