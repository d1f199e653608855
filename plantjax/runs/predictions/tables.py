"""Streams predictions to a CSV file, and their masks to PNG files."""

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
    predicted: Iterable[str], table_columns: Iterable[str] = (), *, with_masks: bool = False
) -> list[str]:
    mask_column = ["mask"] if with_masks else []
    return ["file", *table_columns, *predicted, *mask_column, "error"]


def with_masks_saved(
    predictions: Iterable[Row], files: Sequence[Output], num_classes: int
) -> Iterator[Row]:
    """Saves each `mask` as a PNG file, and replaces it in the row by that file's path.

    Two classes are saved as black and white, and more classes with a palette.
    """

    def save_mask(prediction: Row, file: Output) -> Row:
        if "mask" not in prediction:
            return prediction
        mask = Image.fromarray(prediction["mask"] * np.uint8(255 if num_classes == 2 else 1))
        if num_classes > 2:
            mask.putpalette(drawing.CLASS_COLOURS.tobytes())
        with file.writing() as path:
            mask.save(path, compress_type=zlib.Z_RLE)  # Faster, and as small for masks.
        return {**prediction, "mask": str(file.path)}

    return parallel.thread_map(save_mask, predictions, files)


def write_table(table: Output, header: Sequence[str], predictions: Iterable[Row]) -> None:
    num_predicted, problems = 0, []

    def rows() -> Iterator[Row]:
        nonlocal num_predicted
        for prediction in predictions:
            if "error" in prediction:
                problems.append(f"{prediction['file']}: {prediction['error']}")
            else:
                num_predicted += 1
            yield prediction
        if not num_predicted:
            raise UserError(f"None of the photos could be read:{indented_list(problems)}")

    with table.writing() as path:
        csv_files.write_records(path, header, rows())
    console.say(f"Wrote {num_predicted:,} predictions to {table.path}.")
    if problems:
        console.say(
            f"{len(problems):,} photos have an error in their row:{indented_list(problems)}"
        )
