"""The files that --out names. Predictions are written as they come."""

import collections
import csv
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from plantjax import console, csv_files, exhibits
from plantjax.data import prefetch
from plantjax.errors import UserError, listing

Row = Mapping[str, Any]
_ENOUGH_TO_TELL = 100_000  # Characters.


def header(
    predicted: Iterable[str], carried: Iterable[str] = (), *, with_masks: bool = False
) -> list[str]:
    return ["file", *carried, *predicted, *["mask"] * with_masks, "error"]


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


def with_masks_saved(
    predictions: Iterable[Row], paths: Sequence[Path], classes: int
) -> Iterator[Row]:
    """Each `mask` becomes a PNG file: black and white, or for more classes a palette of them."""

    def saved(prediction: Row, path: Path) -> Row:
        if "mask" not in prediction:
            return prediction
        mask = Image.fromarray(prediction["mask"] * np.uint8(255 if classes == 2 else 1))
        if classes > 2:
            mask.putpalette(exhibits.CLASS_COLOURS.tobytes())
        mask.save(path, compress_type=zlib.Z_RLE)  # As small for a mask, and faster.
        return {**prediction, "mask": str(path)}

    return prefetch.mapped(saved, predictions, paths)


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
