"""Predictions in a challenge's format, which knows photos by bare name and has no errors."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from plantjax import console, csv_files, output_folder
from plantjax.errors import UserError
from plantjax.outputs import Row
from plantjax.selection import Selection
from plantjax.tasks.task import Task


def write(
    path: Path, task: Task, chosen: Selection, predictions: Iterable[Row], data: Sequence[Path]
) -> None:
    photos = [source.absolute() for source in chosen.sources if isinstance(source, Path)]
    sheets = [photo.parent.name if task.submits_by_directory else "" for photo in photos]
    first: dict[tuple[str, str], Path] = {}
    for sheet, photo in zip(sheets, photos, strict=True):
        if (other := first.setdefault((sheet, photo.name), photo)) is not photo:
            raise UserError(f"{other} and {photo} would be one name in a submission. Rename one.")
    rows = _rows(task, photos, predictions)
    if task.submits_by_directory:
        _write_by_directory(path, sheets, rows, [*chosen.places, *data])
    else:
        with output_folder.claim_file(path).writing() as scratch:
            csv_files.write(scratch, task.submission_columns, rows)
    console.say(f"Wrote a submission of {len(photos):,} photos to {path}.")


def _rows(task: Task, photos: Sequence[Path], predictions: Iterable[Row]) -> Iterator[list[Any]]:
    for photo, prediction in zip(photos, predictions, strict=True):
        if "error" in prediction:
            raise UserError(f"A submission needs every photo, but {photo}: {prediction['error']}")
        yield [photo.name, *task.submission(prediction)]


def _write_by_directory(
    folder: Path, sheets: Sequence[str], rows: Iterable[list[Any]], data: Sequence[Path]
) -> None:
    """CVPPP's: A1.csv with lines such as `plant001_rgb.png, 15`."""
    if folder.suffix.lower() == ".csv":
        raise UserError("This submission has a file for each directory. Give --out a folder.")
    names = list(dict.fromkeys(sheets))
    files = output_folder.claim(folder, [f"{name}.csv" for name in names], data)
    by_sheet = collections.defaultdict(list)
    for sheet, (name, *cells) in zip(sheets, rows, strict=True):
        by_sheet[sheet].append([name, *(f" {cell}" for cell in cells)])
    for name, file in zip(names, files, strict=True):
        with file.writing() as path:
            csv_files.write(path, None, by_sheet[name])
