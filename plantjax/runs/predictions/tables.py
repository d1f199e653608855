"""The files that --out names. Predictions are written as they come."""

import collections
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from plantjax.core import console, csv_files, parallel
from plantjax.core.errors import UserError, indented_list
from plantjax.core.outputs import Output
from plantjax.data.masks import drawing

Row = Mapping[str, Any]


def header(
    predicted: Iterable[str], carried: Iterable[str] = (), *, with_masks: bool = False
) -> list[str]:
    return ["file", *carried, *predicted, *["mask"] * with_masks, "error"]


def with_masks_saved(
    predictions: Iterable[Row], files: Sequence[Output], classes: int
) -> Iterator[Row]:
    """Each `mask` becomes a PNG file: black and white, or for more classes a palette of them."""

    def saved(prediction: Row, file: Output) -> Row:
        if "mask" not in prediction:
            return prediction
        mask = Image.fromarray(prediction["mask"] * np.uint8(255 if classes == 2 else 1))
        if classes > 2:
            mask.putpalette(drawing.CLASS_COLOURS.tobytes())
        with file.writing() as path:
            mask.save(path, compress_type=zlib.Z_RLE)  # As small for a mask, and faster.
        return {**prediction, "mask": str(file.path)}

    return parallel.mapped(saved, predictions, files)


def write_table(table: Output, header: Sequence[str], predictions: Iterable[Row]) -> None:
    counts = collections.Counter[bool]()
    problems = []

    def rows() -> Iterator[Row]:
        for prediction in predictions:
            counts["error" in prediction] += 1
            if "error" in prediction:
                problems.append(f"{prediction['file']}: {prediction['error']}")
            yield prediction
        if not counts[False]:
            raise UserError(f"None of the photos could be read:{indented_list(problems)}")

    with table.writing() as path:
        csv_files.write_records(path, header, rows())
    console.say(f"Wrote {counts[False]:,} predictions to {table.path}.")
    if problems:
        console.say(
            f"{len(problems):,} photos have an error in their row:{indented_list(problems)}"
        )
