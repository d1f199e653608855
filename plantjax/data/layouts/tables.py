"""A table with a row per photo: DIR/labels.csv or the like, or data.table."""

import collections
import functools
import glob
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from plantjax.core.errors import UserError, indented_list
from plantjax.core.naming import loose_name
from plantjax.data.images import files
from plantjax.data.index import Index, Sample, split_named
from plantjax.data.layouts import cvppp, mask_folders, sheet
from plantjax.data.request import Request
from plantjax.data.targets import Format

DEFAULT_NAME = "labels.csv"


def read(root: Path, request: Request) -> Index | None:
    path = _table_path(root, request)
    if path is None:
        return None
    table, file_title = _opened(path, request.file_column)
    beside = _targets_beside(root, table, request)
    target_title = "" if beside else table.require(request.target_columns, "data.target_column")
    names, targets = table.cells(file_title), table.cells(target_title or file_title)
    splits, subsets = _splits(table, request.split_column), _optional(table, "subset")
    names_masks = not beside and _names_masks(request, target_title, targets[0])
    finder, mask_finder = (_Finder([path.parent, root], inner) for inner in ("images", "masks"))
    found = {sample.file: sample.target for sample in beside.samples} if beside else {}
    first_rows: dict[str, int] = {}
    samples: dict[int, Sample] = {}
    problems = []
    for row, line in enumerate(table.lines):
        try:
            file, target = files.relative(finder.find(names[row]), root), targets[row]
            if beside:
                target = found.get(file, "")
            elif names_masks and target:
                target = files.relative(mask_finder.find(target, besides=root / file), root)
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

    has_masks = beside.has_masks if beside else names_masks
    what = "Masks" if has_masks else f"{request.target.name.title()}s"
    notes = [
        f"Photos are those in {path}."
        if beside
        else f"{what} are the column {target_title} of {path}."
    ]
    masks = [sample.target for sample in samples.values()] if has_masks else []
    if unlisted := finder.count_unlisted(root, list(first_rows), masks):
        notes.append(f"Left out {unlisted:,} photos that have no row in {path}.")
    columns = {
        title: [table.rows[row][i] for row in samples] for i, title in enumerate(table.header)
    }
    mask_kind = beside.mask_kind if beside else "auto"
    groups = "group" if any(_optional(table, "group")) else ""
    return Index(
        root,
        list(samples.values()),
        columns,
        notes,
        groups,
        has_masks=has_masks,
        mask_kind=mask_kind,
        table=files.relative(path, root),
    )


def _names_masks(request: Request, title: str, cell: str) -> bool:
    """Whether the target column holds the names of mask files."""
    formats = request.target.formats
    looks_so = "mask" in title.lower() or files.is_photo(cell)
    return Format.MASK in formats and (looks_so or Format.TEXT not in formats)


def _targets_beside(root: Path, table: sheet.Sheet, request: Request) -> Index | None:
    """For a table that gives splits, groups or classes, while masks lie beside the photos."""
    title = table.find(request.target_columns)
    is_named = bool(request.target_column)
    # A column `label` may well hold classes.
    is_vague = (
        title and sheet.column_key(title) == "label" and not files.is_photo(table.cells(title)[0])
    )
    if is_named or (title and not is_vague):
        return None
    return mask_folders.read(root, request) or cvppp.read(root, request)


def listed_photos(
    path: Path, file_column: str
) -> tuple[list[str], list[Path], dict[str, list[str]]]:
    """For each row its file cell and its photo, which may be missing; and the other columns."""
    table, file_title = _opened(path, file_column, *sheet.FILE_COLUMNS)
    finder, names, photos = _Finder([path.parent.absolute()], "images"), table.cells(file_title), []
    for name in names:
        found = finder.matches(name)
        photos.append(found[0] if len(found) == 1 else path.parent / (name or "?"))
    columns: dict[str, list[str]] = {}
    for i, title in enumerate(table.header):
        cells = [row[i] for row in table.rows]
        if title != file_title and (title or any(cells)):
            columns[f"{title} {i + 1}" if title in columns or not title else title] = cells
    return names, photos, columns


def _opened(path: Path, file_column: str, *fallbacks: str) -> tuple[sheet.Sheet, str]:
    file_columns = [file_column, *fallbacks] if file_column else sheet.FILE_COLUMNS
    table = sheet.read(path, file_columns)
    return table, table.require(file_columns, "data.file_column")


def default_table(root: Path, file_column: str = "") -> Path | None:
    named = (path for path in root.iterdir() if path.stem.lower() == Path(DEFAULT_NAME).stem)
    found = sheet.candidates(path for path in named if is_table(path, file_column))
    # Beside a workbook, this is usually its export. The run says which table it has read.
    found = [path for path in found if path.name.lower() == DEFAULT_NAME] or found
    if len(found) > 1:
        raise UserError(
            f"{' and '.join(path.name for path in found)} in {root} could each be the table. "
            f"Keep one, or name it, as in --config.data.table={found[0]}."
        )
    return next(iter(found), None)


def is_table(path: Path, file_column: str) -> bool:
    return sheet.is_table(path, [*filter(None, [file_column]), *sheet.FILE_COLUMNS])


def _table_path(root: Path, request: Request) -> Path | None:
    if not request.table:
        return default_table(root, request.file_column)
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
        raise UserError(
            f"Each split in {table.path} must be train, val or test:{indented_list(odd)}"
        )
    return list(map(split_named, cells))


class _Finder:
    """Finds a row's photo. Case, the extension and the kind of slash need not match."""

    def __init__(self, folders: Sequence[Path], inner: str) -> None:
        self._bases = list(dict.fromkeys(base for f in folders for base in (f, f / inner)))
        self._inner = inner
        self._listing = functools.cache(self._list)

    def find(self, name: str, besides: Path | None = None) -> Path:
        found = self.matches(name, besides)
        if len(found) > 1:
            raise LookupError(f"{name!r} could be {' or '.join(map(str, found))}")
        if not found:
            raise LookupError(f"{name!r} is not beside the table, nor in {self._inner}/")
        return found[0]

    def matches(self, name: str, besides: Path | None = None) -> list[Path]:
        *folders, leaf = name.replace("\\", "/").split("/")
        places = ["/".join(folders)]
        if folders and (not folders[0] or folders[0].endswith(":")):
            # A full path: try its ends here first, so that a copy of the data reads its own photos.
            # Its bare name alone could be any photo's, so it counts only if no such folder is here.
            places = ["/".join(folders[i:]) for i in range(1, len(folders))] + places
            is_here = any(self._listing(*pair) for pair in itertools.product(self._bases, places))
            places += [] if is_here else [""]
        for place, base in itertools.product(places, self._bases):
            named = self._listing(base, place).get(loose_name(leaf), [])
            if found := [photo for photo in named if photo != besides]:
                return [photo for photo in found if photo.name == leaf] or found
        return []

    def count_unlisted(self, root: Path, listed: list[str], masks: list[str]) -> int:
        """How many other photos there are in the folders of the `listed` ones, and beside those."""
        folders = set(map(os.path.dirname, listed))
        for parent in {os.path.dirname(f) for f in folders if f and not f.startswith("..")}:
            folders.update(files.relative(f, root) for f in files.contents(root / parent)[1])
        listings = (self._listing(root, f) for f in folders if os.access(root / f, os.R_OK))
        found = {photo for own in listings for named in own.values() for photo in named}
        return len({files.relative(photo, root) for photo in found}.difference(listed, masks))

    @staticmethod
    def _list(base: Path, inner: str) -> dict[str, list[Path]]:
        folder = Path(os.path.normpath(base / inner))
        if not os.path.isdir(folder):  # Windows does not mind a folder's case.
            pattern = "".join(
                f"[{c.lower()}{c.upper()}]" if c.isalpha() else glob.escape(c) for c in inner
            )
            folder = base / min(glob.glob(pattern, root_dir=base), default=inner)
        photos = collections.defaultdict(list)
        for photo in files.contents(folder)[0] if os.path.isdir(folder) else []:
            photos[loose_name(photo.name)].append(photo)
            photos[loose_name(photo.stem)].append(photo)
        return photos
