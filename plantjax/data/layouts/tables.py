"""A table with a row per photo: DIR/labels.csv or the like, or data.table."""

import collections
import functools
import glob
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from plantjax.core.errors import UserError, indented_list
from plantjax.core.naming import normalise_name
from plantjax.data.images import files
from plantjax.data.index import Index, Sample, parse_split_name
from plantjax.data.layouts import cvppp, mask_folders, sheet, workbooks
from plantjax.data.request import Request
from plantjax.data.targets import Format

DEFAULT_NAME = "labels.csv"


def read(root: Path, request: Request) -> Index | None:
    path = _table_path(root, request)
    if path is None:
        return None
    table, file_title = _open_table(path, request.file_column)
    layout = _targets_from_layout(root, table, request)
    target_title = "" if layout else table.require(request.target_columns, "data.target_column")
    names, targets = table.cells(file_title), table.cells(target_title or file_title)
    splits, subsets = _read_splits(table, request.split_column), _optional_column(table, "subset")
    lists_masks = not layout and _is_mask_column(request, target_title, targets[0])
    finder, mask_finder = (_Finder([path.parent, root], name) for name in ("images", "masks"))
    layout_targets = {sample.file: sample.target for sample in layout.samples} if layout else {}
    first_rows: dict[str, int] = {}
    samples: dict[int, Sample] = {}
    problems = []
    for row, line in enumerate(table.lines):
        try:
            file, target = files.relative(finder.find(names[row]), root), targets[row]
            if layout:
                target = layout_targets.get(file, "")
            elif lists_masks and target:
                target = files.relative(mask_finder.find(target, exclude=root / file), root)
        except LookupError as error:
            problems.append(f"line {line}: {error}")
            continue
        sample = Sample(file, target, splits[row], subset=subsets[row])
        first = first_rows.setdefault(sample.file, row)
        if not sample.target:
            missing = target_title or request.target.name
            problems.append(f"line {line}: {names[row]} has no {missing}")
        elif sample.target in sheet.FORMULA_ERRORS:
            problems.append(f"line {line}: {names[row]} has the formula error {sample.target}")
        elif samples.setdefault(first, sample) != sample:
            problems.append(f"line {line}: {names[row]} differs from line {table.lines[first]}")
    if problems:
        raise UserError(f"Correct or remove these rows of {path}:{indented_list(problems)}")

    has_masks = layout.has_masks if layout else lists_masks
    kind = "Masks" if has_masks else f"{request.target.name.title()}s"
    source = "Photos are those in" if layout else f"{kind} are the column {target_title} of"
    notes = [f"{source} {path}."]
    masks = [sample.target for sample in samples.values()] if has_masks else []
    if unlisted := finder.count_unlisted(root, list(first_rows), masks):
        notes.append(f"Left out {unlisted:,} photos that have no row in {path}.")
    columns = {
        title: [table.rows[row][i] for row in samples] for i, title in enumerate(table.header)
    }
    return Index(
        root,
        list(samples.values()),
        columns,
        notes,
        groups="group" if any(_optional_column(table, "group")) else "",
        has_masks=has_masks,
        mask_kind=layout.mask_kind if layout else "auto",
        table=files.relative(path, root),
    )


def _is_mask_column(request: Request, title: str, cell: str) -> bool:
    """Whether the target column holds the names of mask files."""
    formats = request.target.formats
    looks_like_masks = "mask" in title.lower() or files.is_photo(cell)
    return Format.MASK in formats and (looks_like_masks or Format.TEXT not in formats)


def _targets_from_layout(root: Path, table: sheet.Sheet, request: Request) -> Index | None:
    """Reads targets from the folders, for a table that only gives splits, groups or classes."""
    if request.target_column:
        return None
    title = table.find(request.target_columns)
    # A column named `label` may hold classes and not masks, so its first cell decides.
    if title and (sheet.column_key(title) != "label" or files.is_photo(table.cells(title)[0])):
        return None
    return mask_folders.read(root, request) or cvppp.read(root, request)


def listed_photos(
    path: Path, file_column: str
) -> tuple[list[str], list[Path], dict[str, list[str]]]:
    """Returns each row's file name, each row's photo (which may not exist) and other columns."""
    table, file_title = _open_table(path, file_column, *sheet.FILE_COLUMNS)
    finder, names, photos = _Finder([path.parent.absolute()], "images"), table.cells(file_title), []
    for name in names:
        matches = finder.matches(name)
        photos.append(matches[0] if len(matches) == 1 else path.parent / (name or "?"))
    columns: dict[str, list[str]] = {}
    for i, title in enumerate(table.header):
        cells = [row[i] for row in table.rows]
        if title != file_title and (title or any(cells)):
            columns[f"{title} {i + 1}" if title in columns or not title else title] = cells
    return names, photos, columns


def _open_table(path: Path, file_column: str, *fallbacks: str) -> tuple[sheet.Sheet, str]:
    file_columns = [file_column, *fallbacks] if file_column else sheet.FILE_COLUMNS
    table = sheet.read(path, file_columns)
    return table, table.require(file_columns, "data.file_column")


def default_table(root: Path, file_column: str = "") -> Path | None:
    named = (path for path in root.iterdir() if path.stem.lower() == Path(DEFAULT_NAME).stem)
    tables = sheet.candidates(path for path in named if is_table(path, file_column))
    # A labels.csv beside a workbook is usually its export. The run prints which table it read.
    tables = [path for path in tables if path.name.lower() == DEFAULT_NAME] or tables
    if len(tables) > 1:
        raise UserError(
            f"{' and '.join(path.name for path in tables)} in {root} could each be the table. "
            f"Keep one, or name it, as in --config.data.table={tables[0]}."
        )
    return next(iter(tables), None)


def is_table(path: Path, file_column: str) -> bool:
    """Decides by extension. A .txt file may hold notes or class names, so it needs a header."""
    suffix = path.suffix.lower()
    if suffix not in sheet.SUFFIXES or path.is_dir() or path.name.startswith(workbooks.LOCK_PREFIX):
        return False
    file_columns = [file_column, *sheet.FILE_COLUMNS] if file_column else sheet.FILE_COLUMNS
    try:
        return suffix != ".txt" or len(sheet.read(path, file_columns).header) > 1
    except sheet.NotATable:
        return False


def _table_path(root: Path, request: Request) -> Path | None:
    if not request.table:
        return default_table(root, request.file_column)
    for path in (root / request.table, Path(request.table).expanduser()):
        if path.is_file():
            return Path(os.path.abspath(path))
    raise UserError(f"data.table={request.table} is not a file, here or in {root}.")


def _optional_column(table: sheet.Sheet, name: str) -> list[str]:
    title = table.find([name])
    return table.cells(title) if title else [""] * len(table.rows)


def _read_splits(table: sheet.Sheet, column: str) -> list[str]:
    """Reads splits from `column`, or else from `split`, or else from a column of split names."""
    split_columns = [
        title for title in table.header if all(map(parse_split_name, table.cells(title)))
    ]
    title = table.require([column], "data.split_column") if column else table.find(["split"])
    if title is None and len(split_columns) > 1:
        raise UserError(
            f"{table.path} has several columns of splits. "
            f"Set data.split_column to one of: {', '.join(split_columns)}."
        )
    cells = _optional_column(table, title or next(iter(split_columns), "split"))
    numbered = zip(table.lines, cells, strict=True)
    if any(cells) and (
        invalid := [f"line {n}: {c!r}" for n, c in numbered if not parse_split_name(c)]
    ):
        raise UserError(
            f"Each split in {table.path} must be train, val or test:{indented_list(invalid)}"
        )
    return list(map(parse_split_name, cells))


class _Finder:
    """Finds a row's photo. Case, the extension and the kind of slash need not match."""

    def __init__(self, folders: Sequence[Path], subfolder: str) -> None:
        self._bases = list(dict.fromkeys(base for f in folders for base in (f, f / subfolder)))
        self._subfolder = subfolder
        self._listing = functools.cache(self._list)

    def find(self, name: str, exclude: Path | None = None) -> Path:
        paths = self.matches(name, exclude)
        if len(paths) > 1:
            raise LookupError(f"{name!r} could be {' or '.join(map(str, paths))}")
        if not paths:
            raise LookupError(f"{name!r} is not beside the table, nor in {self._subfolder}/")
        return paths[0]

    def matches(self, name: str, exclude: Path | None = None) -> list[Path]:
        *folders, filename = name.replace("\\", "/").split("/")
        parents = ["/".join(folders)]
        if folders and (not folders[0] or folders[0].endswith(":")):
            # For an absolute path, try its suffixes first, so that copied data reads its own files.
            # The bare file name is ambiguous, so it is tried only if none of those folders exists.
            parents = ["/".join(folders[i:]) for i in range(1, len(folders))] + parents
            exists = any(self._listing(*pair) for pair in itertools.product(self._bases, parents))
            if not exists:
                parents.append("")
        for parent, base in itertools.product(parents, self._bases):
            candidates = self._listing(base, parent).get(normalise_name(filename), [])
            if paths := [photo for photo in candidates if photo != exclude]:
                return [photo for photo in paths if photo.name == filename] or paths
        return []

    def count_unlisted(self, root: Path, listed: list[str], masks: list[str]) -> int:
        """Counts the photos without a row in the folders of `listed` and their siblings."""
        folders = set(map(os.path.dirname, listed))
        for parent in {os.path.dirname(f) for f in folders if f and not f.startswith("..")}:
            folders.update(files.relative(f, root) for f in files.contents(root / parent)[1])
        listings = (self._listing(root, f) for f in folders if os.access(root / f, os.R_OK))
        photos = {photo for listing in listings for paths in listing.values() for photo in paths}
        return len({files.relative(photo, root) for photo in photos}.difference(listed, masks))

    @staticmethod
    def _list(base: Path, subfolder: str) -> dict[str, list[Path]]:
        folder = Path(os.path.normpath(base / subfolder))
        if not os.path.isdir(folder):  # Windows does not mind a folder's case.
            pattern = "".join(
                f"[{c.lower()}{c.upper()}]" if c.isalpha() else glob.escape(c) for c in subfolder
            )
            folder = base / min(glob.glob(pattern, root_dir=base), default=subfolder)
        photos = collections.defaultdict(list)
        for photo in files.contents(folder)[0] if os.path.isdir(folder) else []:
            photos[normalise_name(photo.name)].append(photo)
            photos[normalise_name(photo.stem)].append(photo)
        return photos
