"""Draws masks in colour over their photos."""

import numpy as np
from PIL import Image

from plantjax.augment.preprocessing import IGNORED

_DISTINCT = [(0, 0, 0), (0, 200, 255), (255, 0, 200), (255, 220, 0), (255, 120, 0), (130, 80, 255)]
_RANDOM = np.random.default_rng(0).integers(40, 256, (250, 3))
CLASS_COLOURS = np.vstack([_DISTINCT, _RANDOM]).astype(np.uint8)


def overlay(
    photo: Image.Image, mask: np.ndarray, colours: np.ndarray = CLASS_COLOURS, opacity: int = 130
) -> Image.Image:
    """The photo with each foreground class of `mask` [H, W] in its colour."""
    alpha = Image.fromarray(np.uint8(opacity * ((mask > 0) & (mask != IGNORED))))
    return Image.composite(Image.fromarray(colours[mask]), photo, alpha)
