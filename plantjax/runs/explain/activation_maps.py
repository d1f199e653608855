"""Lays a model's activation maps over the photo that they are of."""

import dataclasses

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import VIEWS, Preprocessing
from plantjax.data.images import decode
from plantjax.models.staged import Grid

# From no evidence to the most. The low end is clear, so that the photo shows through.
_COLOURS = np.array([(90, 20, 160, 0), (200, 30, 120, 90), (255, 110, 0, 150), (255, 250, 90, 180)])
_UNSEEN = (40, 40, 40, 170)


@dataclasses.dataclass(frozen=True)
class ActivationMap:
    cells: np.ndarray  # float32 [V, h, w], over the backbone's features for each view.
    views: str
    preprocessing: Preprocessing
    grid: Grid | None

    def on(
        self, source: decode.Source, long_sides: tuple[int, int]
    ) -> tuple[Image.Image, np.ndarray]:
        """The photo, scaled until its long side is within `long_sides`, and its `heat`."""
        scales, reading = self.preprocessing.scales, self.preprocessing.reading
        photo = decode.read(source, lambda *s: long_sides[1] / max(s) if scales else 1, reading)
        extent = np.array([photo.height, photo.width])
        scale = np.clip(extent.max(), *long_sides) / extent.max()
        height, width = np.maximum(extent * scale, 1).round().astype(int).tolist()
        shown = photo.resize((width, height), Image.Resampling.BILINEAR)
        return shown, self.heat(extent, (height, width))

    def heat(self, extent: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Over a photo of `extent` [2], as floats of `shape`: 0 to 1, and NaN outside all views."""
        down, across = ((np.arange(n) + 0.5) * to / n for n, to in zip(shape, extent, strict=True))
        total, count = np.zeros((2, len(down), len(across)))
        for cells, view in zip(self.cells, VIEWS[self.views], strict=True):
            (top, left), (bottom, right) = self.preprocessing.box(extent, view.place)
            y, x = (down - top) / (bottom - top), (across - left) / (right - left)
            seen = np.outer(np.abs(y - 0.5) <= 0.5, np.abs(x - 0.5) <= 0.5)
            total += (
                seen
                * self._between(
                    self._between(cells, 1 - y if view.upside_down else y).T,
                    1 - x if view.mirrored else x,
                ).T
            )
            count += seen
        heat = np.maximum(total, 0) / np.maximum(count, 1)
        return np.where(count, heat / (heat.max() or 1), np.nan)

    def _between(self, cells: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Along the first axis, at `places` from 0 to 1. A spline can peak between two cells."""
        from scipy import interpolate  # Slow to import.

        size, count = self.preprocessing.image_size, len(cells)
        first, spacing = self.grid or Grid(size / count / 2, size / count)
        spline = interpolate.make_interp_spline(np.arange(count), cells, k=min(3, count - 1))
        return spline(((places * size - first) / spacing).clip(0, count - 1))


def overlay(photo: Image.Image, heat: np.ndarray) -> Image.Image:
    """The photo coloured by `heat` [H, W], and dimmed where it was not seen."""
    levels = np.linspace(0, 1, len(_COLOURS))
    colours = np.stack([np.interp(heat, levels, channel) for channel in _COLOURS.T], axis=-1)
    colours[np.isnan(heat)] = _UNSEEN
    layer = Image.fromarray(colours.astype(np.uint8))
    shown = photo.copy()
    shown.paste(layer, mask=layer)
    return shown
