"""Projects a model's activation maps back onto the photo."""

import dataclasses

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import VIEWS, Preprocessing
from plantjax.data.images import decode
from plantjax.models.staged import Grid

# An RGBA colour map. Its low end is transparent, so that the photo shows through.
_COLOURS = np.array([(90, 20, 160, 0), (200, 30, 120, 90), (255, 110, 0, 150), (255, 250, 90, 180)])
_UNSEEN_COLOUR = (40, 40, 40, 170)


@dataclasses.dataclass(frozen=True)
class ActivationMap:
    cells: np.ndarray  # float32 [V, h, w]: for each view, a map at the features' resolution.
    views: str
    preprocessing: Preprocessing
    grid: Grid | None

    def project(
        self, source: decode.Source, long_sides: tuple[int, int]
    ) -> tuple[Image.Image, np.ndarray]:
        """Returns the photo, with its long side clipped to `long_sides`, and its heat map."""
        scales, reading = self.preprocessing.scales, self.preprocessing.reading
        photo = decode.preview(source, lambda *s: long_sides[1] / max(s) if scales else 1, reading)
        extent = np.array([photo.height, photo.width])
        scale = np.clip(extent.max(), *long_sides) / extent.max()
        height, width = np.maximum(extent * scale, 1).round().astype(int).tolist()
        resized = photo.resize((width, height), Image.Resampling.BILINEAR)
        return resized, self.heat(extent, (height, width))

    def heat(self, extent: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Averages the views' maps over a photo whose height and width are `extent`.

        The result has `shape`. It runs from 0 to 1, and is NaN where no view covers the photo.
        """
        ys, xs = (
            (np.arange(n) + 0.5) * length / n for n, length in zip(shape, extent, strict=True)
        )
        total, count = np.zeros((2, len(ys), len(xs)))
        for cells, view in zip(self.cells, VIEWS[self.views], strict=True):
            (top, left), (bottom, right) = self.preprocessing.box(extent, view.place)
            y, x = (ys - top) / (bottom - top), (xs - left) / (right - left)
            covered = np.outer(np.abs(y - 0.5) <= 0.5, np.abs(x - 0.5) <= 0.5)
            rows = self._interpolate(cells, 1 - y if view.upside_down else y)
            total += covered * self._interpolate(rows.T, 1 - x if view.mirrored else x).T
            count += covered
        heat = np.maximum(total, 0) / np.maximum(count, 1)
        return np.where(count, heat / (heat.max() or 1), np.nan)

    def _interpolate(self, cells: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Interpolates along the first axis, at `positions` from 0 to 1.

        It uses a cubic spline, so that a peak can lie between two cells.
        """
        from scipy import interpolate  # Slow to import.

        size, count = self.preprocessing.image_size, len(cells)
        first, spacing = self.grid or Grid(size / count / 2, size / count)
        spline = interpolate.make_interp_spline(np.arange(count), cells, k=min(3, count - 1))
        return spline(((positions * size - first) / spacing).clip(0, count - 1))


def overlay(photo: Image.Image, heat: np.ndarray) -> Image.Image:
    """Colours the photo by `heat` [H, W], and dims the parts that the model did not see."""
    levels = np.linspace(0, 1, len(_COLOURS))
    colours = np.stack([np.interp(heat, levels, channel) for channel in _COLOURS.T], axis=-1)
    colours[np.isnan(heat)] = _UNSEEN_COLOUR
    layer = Image.fromarray(colours.astype(np.uint8))
    blended = photo.copy()
    blended.paste(layer, mask=layer)
    return blended
