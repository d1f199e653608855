"""Writes predictions in a challenge's submission format.

These formats identify a photo by its file name alone, and cannot mark one as unreadable.
"""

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
    path: Path,
    task: Task,
    selected: PhotoList,
    predictions: Iterable[Row],
    data_folders: Sequence[Path],
) -> None:
    if not isinstance(task, Submittable):
        raise UserError("This task has no submission format. Masks are written by --masks.")
    submission_format = task.submission_format()
    photos = [source.absolute() for source in selected.sources if isinstance(source, Path)]
    directories = [photo.parent.name if submission_format.per_directory else "" for photo in photos]
    seen: dict[tuple[str, str], Path] = {}
    for directory, photo in zip(directories, photos, strict=True):
        if (other := seen.setdefault((directory, photo.name), photo)) is not photo:
            raise UserError(f"{other} and {photo} would be one name in a submission. Rename one.")
    rows = _rows(submission_format, photos, predictions)
    if submission_format.per_directory:
        _write_by_directory(path, directories, rows, [*selected.places, *data_folders])
    else:
        with outputs.claim_file(path).writing() as scratch:
            csv_files.write(scratch, submission_format.header, rows)
    console.say(f"Wrote a submission of {len(photos):,} photos to {path}.")


def _rows(
    submission_format: SubmissionFormat, photos: Sequence[Path], predictions: Iterable[Row]
) -> Iterator[list[Any]]:
    for photo, prediction in zip(photos, predictions, strict=True):
        if "error" in prediction:
            raise UserError(f"A submission needs every photo, but {photo}: {prediction['error']}")
        yield [photo.name, *submission_format.cells(prediction)]


def _write_by_directory(
    folder: Path,
    directories: Sequence[str],
    rows: Iterable[list[Any]],
    data_folders: Sequence[Path],
) -> None:
    if folder.suffix.lower() == ".csv":
        raise UserError("This submission has a file for each directory. Give --out a folder.")
    by_directory: dict[str, list[list[Any]]] = {directory: [] for directory in directories}
    files = outputs.claim(folder, [f"{name}.csv" for name in by_directory], data_folders)
    for directory, row in zip(directories, rows, strict=True):
        by_directory[directory].append(row)
    for file, file_rows in zip(files, by_directory.values(), strict=True):
        with file.writing() as path:
            csv_files.write(path, None, file_rows)
