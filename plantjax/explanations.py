"""The pictures that `explain` writes, and the table that lists them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from plantjax import activation_maps, outputs
from plantjax.activation_maps import ActivationMap
from plantjax.data import decode
from plantjax.errors import UserError
from plantjax.tasks.task import Task

_LONG_SIDES = (512, 1280)  # The least that leaves a caption legible, and the most that is useful.
_SUFFIX = ".map.jpg"
_TABLE = "explanations.csv"


def drawn(
    source: decode.Source, activations: ActivationMap, lines: Sequence[str]
) -> dict[str, Any]:
    """The `picture`, its `map` [H, W], and the map's peak as shares of the width and height."""
    photo, heat = activations.on(source, _LONG_SIDES)
    picture = activation_maps.overlay(photo, heat)
    _caption(picture, lines)
    y, x = (np.unravel_index(np.nanargmax(heat), heat.shape) + np.array(0.5)) / heat.shape
    peak = {"peak_x": round(float(x), 3), "peak_y": round(float(y), 3)} if np.nanmax(heat) else {}
    return {"picture": picture, "map": heat} | peak


def _caption(picture: Image.Image, lines: Sequence[str]) -> None:
    import matplotlib  # For its font, which has more letters than Pillow's.

    pen, text = ImageDraw.Draw(picture, "RGBA"), "\n".join(lines)
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 100)
    widest = pen.textbbox((0, 0), text, font)[2]
    size = max(min(max(picture.size) / 32, 100 * (picture.width - 12) / widest), 6)
    font = font.font_variant(size=size)
    _, _, right, bottom = pen.textbbox((6, 3), text, font)
    pen.rectangle((0, 0, right + 6, bottom + 4), (0, 0, 0, 150))
    pen.text((6, 3), text, "white", font)


def write(
    folder: Path,
    task: Task,
    explained: Iterable[outputs.Row],
    read_from: Sequence[Path],
    data: Sequence[Path],
) -> None:
    """A picture for each photo, at its path below what `read_from` have in common."""
    read_from = [path.expanduser() for path in read_from]
    sources = [path.resolve() for path in (*read_from, *data) if path.is_dir()]
    if inside := [source for source in sources if folder.resolve().is_relative_to(source)]:
        raise UserError(
            f"--out {folder} lies in {inside[0]}, where its pictures would be taken for photos. "
            "Give a folder elsewhere."
        )
    if folder.is_file():
        raise UserError(f"--out {folder} is a file. Give the name of a folder.")
    header = ["file", "picture", "truth", *task.prediction_columns, "peak_x", "peak_y", "error"]
    outputs.check_replaceable(folder / _TABLE, [header])
    base = os.path.commonpath([os.path.abspath(p if p.is_dir() else p.parent) for p in read_from])

    def saved() -> Iterator[outputs.Row]:
        for row in explained:
            if "picture" in row:
                name = os.path.relpath(row["path"], base) + _SUFFIX
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                row["picture"].save(folder / name, quality=90, comment=b"")
                row = {**row, "picture": name}
            yield row

    outputs.write_table(folder / _TABLE, header, saved())
