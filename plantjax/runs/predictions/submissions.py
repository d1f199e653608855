"""Predictions in a challenge's format, which knows photos by bare name and has no errors."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from plantjax.core import console, csv_files, outputs
from plantjax.core.errors import UserError
from plantjax.runs.photo_list import PhotoList
from plantjax.runs.predictions.tables import Row
from plantjax.tasks.capabilities import SubmissionFormat, Submittable
from plantjax.tasks.task import Task


def write(
    path: Path, task: Task, chosen: PhotoList, predictions: Iterable[Row], data: Sequence[Path]
) -> None:
    if not isinstance(task, Submittable):
        raise UserError("This task has no submission format. Masks are written by --masks.")
    form = task.submission_format()
    photos = [source.absolute() for source in chosen.sources if isinstance(source, Path)]
    sheets = [photo.parent.name if form.per_directory else "" for photo in photos]
    first: dict[tuple[str, str], Path] = {}
    for sheet, photo in zip(sheets, photos, strict=True):
        if (other := first.setdefault((sheet, photo.name), photo)) is not photo:
            raise UserError(f"{other} and {photo} would be one name in a submission. Rename one.")
    rows = _rows(form, photos, predictions)
    if form.per_directory:
        _write_by_directory(path, sheets, rows, [*chosen.places, *data])
    else:
        with outputs.claim_file(path).writing() as scratch:
            csv_files.write(scratch, form.header, rows)
    console.say(f"Wrote a submission of {len(photos):,} photos to {path}.")


def _rows(
    form: SubmissionFormat, photos: Sequence[Path], predictions: Iterable[Row]
) -> Iterator[list[Any]]:
    for photo, prediction in zip(photos, predictions, strict=True):
        if "error" in prediction:
            raise UserError(f"A submission needs every photo, but {photo}: {prediction['error']}")
        yield [photo.name, *form.cells(prediction)]


def _write_by_directory(
    folder: Path, sheets: Sequence[str], rows: Iterable[list[Any]], data: Sequence[Path]
) -> None:
    if folder.suffix.lower() == ".csv":
        raise UserError("This submission has a file for each directory. Give --out a folder.")
    names = list(dict.fromkeys(sheets))
    files = outputs.claim(folder, [f"{name}.csv" for name in names], data)
    by_sheet = collections.defaultdict(list)
    for sheet, row in zip(sheets, rows, strict=True):
        by_sheet[sheet].append(row)
    for name, file in zip(names, files, strict=True):
        with file.writing() as path:
            csv_files.write(path, None, by_sheet[name])
