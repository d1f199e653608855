"""Writes predictions as they come: as plantjax's own table, or as a challenge submission."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from plantjax import console, csv_files
from plantjax.errors import UserError, listing
from plantjax.tasks.task import Task

Row = Mapping[str, Any]


def write_table(path: Path, task: Task, predictions: Iterable[Row]) -> None:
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

    csv_files.write_records(path, ("file", *task.prediction_columns, "error"), rows())
    console.say(f"Wrote {counts[False]:,} predictions to {path}.")
    if problems:
        console.say(f"{len(problems):,} photos have an error in their row:{listing(problems)}")


def write_submission(path: Path, task: Task, predictions: Iterable[Row]) -> None:
    """A submission knows photos by their bare names, and has no place for an error."""
    files: dict[str, str] = {}

    def row(prediction: Row) -> Row:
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

    rows = map(row, predictions)
    first = next(rows)
    csv_files.write_records(path, list(first), itertools.chain([first], rows))
    console.say(f"Wrote a submission of {len(files):,} photos to {path}.")
