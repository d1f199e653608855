"""The pictures that `explain` writes, and the table that lists them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from plantjax.core.outputs import Output
from plantjax.data.images import decode
from plantjax.runs.explain import activation_maps
from plantjax.runs.explain.activation_maps import ActivationMap
from plantjax.runs.predictions import tables

_LONG_SIDES = (512, 1280)  # Minimum and maximum. On a smaller picture the caption is illegible.
SUFFIX, TABLE = ".map.jpg", "explanations.csv"


def draw(
    source: decode.Source, activations: ActivationMap, caption: Sequence[str]
) -> dict[str, Any]:
    """Returns the `picture`, its `map` [H, W], and the peak as fractions of width and height."""
    photo, heat = activations.project(source, _LONG_SIDES)
    picture = activation_maps.overlay(photo, heat)
    _draw_caption(picture, caption)
    y, x = (np.unravel_index(np.nanargmax(heat), heat.shape) + np.array(0.5)) / heat.shape
    peak = {"peak_x": round(float(x), 3), "peak_y": round(float(y), 3)}
    is_flat = np.isclose(np.nanmin(heat), np.nanmax(heat))
    return {"picture": picture, "map": heat} | ({} if is_flat else peak)


def _draw_caption(picture: Image.Image, lines: Sequence[str]) -> None:
    import matplotlib  # Its font covers more characters than Pillow's default.

    pen, text = ImageDraw.Draw(picture, "RGBA"), "\n".join(lines)
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 100)
    text_width = pen.textbbox((0, 0), text, font)[2]
    size = max(min(max(picture.size) / 32, 100 * (picture.width - 12) / text_width), 6)
    font = font.font_variant(size=size)
    _, _, right, bottom = pen.textbbox((6, 3), text, font)
    pen.rectangle((0, 0, right + 6, bottom + 4), (0, 0, 0, 150))
    pen.text((6, 3), text, "white", font)


def write(
    table: Output, columns: Sequence[str], explained: Iterable[tables.Row], files: Sequence[Output]
) -> None:
    def save_pictures() -> Iterator[tables.Row]:
        for row, file in zip(explained, files, strict=True):
            if "picture" in row:
                with file.writing() as path:
                    row["picture"].save(path, quality=90, comment=b"")
                row = {**row, "picture": Path(file.name).as_posix()}
            yield row

    header = ["file", "picture", "truth", *columns, "peak_x", "peak_y", "error"]
    tables.write_table(table, header, save_pictures())
