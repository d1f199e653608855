"""The CVPPP challenges' layout: DIR/A1/plant001_rgb.png, _fg.png, _label.png and A1.csv."""

import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from plantjax.core.errors import UserError, indented_list
from plantjax.core.naming import normalise_name
from plantjax.data.images import files
from plantjax.data.images.photos import for_each
from plantjax.data.index import Index, Sample
from plantjax.data.layouts import sheet
from plantjax.data.masks import mask_set
from plantjax.data.masks.values import Mask
from plantjax.data.request import Request
from plantjax.data.targets import Format

PHOTO = "_rgb.png"
COMPANIONS = ("_fg.png", "_label.png", "_centers.png")


def read(root: Path, request: Request) -> Index | None:
    name, formats = request.target.name, request.target.formats
    if Format.MASK not in formats:
        return None
    directories = collections.defaultdict(list)
    for path in files.photos_under(root):
        stem = str(path).removesuffix(PHOTO)
        is_readable = not any(Path(stem + end) in request.unreadable for end in COMPANIONS)
        if path.name.endswith(PHOTO) and is_readable:
            directories[path.parent].append(path)
    if not directories:
        return None
    index = Index(root, [], has_masks=Format.TEXT not in formats, mask_kind="plant")
    for directory, photos in directories.items():
        if index.has_masks:
            masks = _companions(photos, "_fg.png") or _companions(photos, "_label.png")
            targets = [files.relative(mask, root) for mask in masks]
        else:
            targets = _counts(directory, photos, request)
        if not targets:
            index.notes.append(f"Left out {directory}, which has no {name}s.")
        for photo, target in zip(photos, targets, strict=False):
            index.samples.append(Sample(files.relative(photo, root), target, subset=directory.name))
    if not index.samples:
        raise UserError(f"{root} has photos named as CVPPP's, but no {name}s for them.")
    return index


def _companions(photos: list[Path], ending: str) -> list[Path]:
    """Returns each photo's companion file with this ending, or [] if none of them has one."""
    paths = [photo.with_name(photo.name.removesuffix(PHOTO) + ending) for photo in photos]
    missing = [str(path) for path in paths if not path.is_file()]
    if 0 < len(missing) < len(paths):
        raise UserError(
            f"These files are missing. Add them, or remove their photos:{indented_list(missing)}"
        )
    return [] if missing else paths


def _counts(directory: Path, photos: list[Path], request: Request) -> list[str]:
    """Reads leaf counts from the directory's table, or else from its label or centre masks."""
    pattern = rf"{re.escape(directory.name)}|A\d+"  # The directory may have been renamed.
    tables = sheet.candidates(
        path
        for path in directory.iterdir()
        if re.fullmatch(pattern, path.stem, re.I) and path.suffix.lower() in sheet.SUFFIXES
    )
    if len(tables) > 1:
        raise UserError(f"{tables[0]} and {tables[1].name} could both hold the counts. Move one.")
    if tables:
        return _counts_from_table(tables[0], photos, request.target_columns)
    if labels := _companions(photos, "_label.png"):
        return list(map(str, mask_set.leaf_counts(labels, request.mask_ignore)))
    centres = _companions(photos, "_centers.png")
    return for_each(
        "reading masks", centres, lambda path: str(np.count_nonzero(Mask.of(path).values))
    )


def _counts_from_table(path: Path, photos: list[Path], count_columns: Sequence[str]) -> list[str]:
    names = {normalise_name(name) for photo in photos for name in (photo.name, photo.stem)}
    pairs = _read_pairs(path, lambda cell: normalise_name(cell) in names, count_columns)
    counts = collections.defaultdict(set)
    for name, count in pairs:
        counts[normalise_name(name)].add(count)
    per_photo = [
        counts[normalise_name(photo.name)] | counts[normalise_name(photo.stem)] for photo in photos
    ]
    if invalid := [
        photo.name for photo, values in zip(photos, per_photo, strict=True) if len(values) != 1
    ]:
        raise UserError(f"{path} needs one count for each of these photos:{indented_list(invalid)}")
    return [next(iter(values)) for values in per_photo]


def _read_pairs(
    path: Path, is_name: Callable[[str], bool], count_columns: Sequence[str]
) -> list[tuple[str, str]]:
    """Reads (photo name, count) pairs. Without a header, counts are the only numeric column."""
    rows = sheet.read_rows(path, is_name)
    if any(any(row[2:]) for row in rows):  # More than CVPPP's two columns, so look for a header.
        with contextlib.suppress(sheet.NotATable):
            table = sheet.read(path, sheet.FILE_COLUMNS)
            titles = (
                table.require(sheet.FILE_COLUMNS, "data.file_column"),
                table.require(count_columns, "data.target_column"),
            )
            return list(zip(*map(table.cells, titles), strict=True))
    if not (photo_rows := [row for row in rows if any(map(is_name, row))]):
        return []
    columns = list(itertools.zip_longest(*photo_rows, fillvalue=""))
    names = max(columns, key=lambda cells: sum(map(is_name, cells)))
    others = [cells for cells in columns if cells is not names]
    numeric = [cells for cells in others if any(cell[:1].isdigit() for cell in cells)]
    if len(numeric) != 1:
        raise UserError(
            f"{path} has {len(numeric)} columns of numbers beside the photos' names. "
            "Give it one, or a header row that names the columns file and count."
        )
    return list(zip(names, numeric[0], strict=True))
