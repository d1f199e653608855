"""The files that --out names. Predictions are written as they come."""

import collections
import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from plantjax import console, csv_files
from plantjax.errors import UserError, listing
from plantjax.tasks.task import Task

Row = Mapping[str, Any]
_ENOUGH_TO_TELL = 100_000  # Characters.


def check_replaceable(
    path: Path, headers: Collection[list[str]], metric_names: Iterable[str] | None = None
) -> None:
    """Refuses to overwrite anything but an earlier output, such as the user's labels.csv."""
    if path.is_dir():
        raise UserError(f"--out {path} is a folder. Give the name of a file.")
    if not path.exists():
        return
    with path.open(errors="replace", encoding="utf-8") as file:
        start = file.read(_ENOUGH_TO_TELL)
    first_row = list(map(csv_files.unguard, next(csv.reader(start.splitlines()[:1]), [])))
    is_metrics = metric_names and re.findall(r'"(\w+)":', start) == list(metric_names)
    if start and not is_metrics and first_row not in headers:
        raise UserError(f"--out {path} holds something else. Give another name, or remove it.")


def table_header(task: Task) -> list[str]:
    return ["file", *task.prediction_columns, "error"]


def write_table(path: Path, header: Sequence[str], predictions: Iterable[Row]) -> None:
    counts = collections.Counter[bool]()
    problems = []

    def rows() -> Iterator[Row]:
        for prediction in predictions:
            counts["error" in prediction] += 1
            if "error" in prediction:
                problems.append(f"{prediction['file']}: {prediction['error']}")
            yield prediction
        if not counts[False]:
            raise UserError(f"None of the photos could be read:{listing(problems)}")

    csv_files.write_records(path, header, rows())
    console.say(f"Wrote {counts[False]:,} predictions to {path}.")
    if problems:
        console.say(f"{len(problems):,} photos have an error in their row:{listing(problems)}")


def write_submission(path: Path, task: Task, predictions: Iterable[Row]) -> None:
    """A submission knows photos by their bare names, and has no place for an error."""
    files: dict[str, str] = {}

    def row(prediction: Row) -> list[Any]:
        file = prediction["file"]
        name = Path(file).name
        if "error" in prediction:
            raise UserError(f"A submission needs every photo, but {file}: {prediction['error']}")
        if name in files:
            raise UserError(
                f"{files[name]} and {file} would be one name in a submission. Rename one."
            )
        files[name] = file
        return task.submission(name, prediction)

    csv_files.write(path, task.submission_columns, map(row, predictions))
    console.say(f"Wrote a submission of {len(files):,} photos to {path}.")
