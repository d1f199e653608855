"""Synthetic leaves with disease-like marks, for classification."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_IMAGES_PER_CLASS = 400
_SIDE = 96
_CANVAS_SIDE = 2 * _SIDE  # Leaves are drawn large and then downsampled, for smooth edges.

Colour = tuple[int, int, int]
Spot = Callable[[float, Colour], None]  # Draws a disc of that radius at one place on the blade.


def _healthy(rng: np.random.Generator, new_spot: Callable[[], Spot]) -> None:
    """No marks."""


def _leaf_spot(rng: np.random.Generator, new_spot: Callable[[], Spot]) -> None:
    for _ in range(rng.integers(3, 8)):
        spot, radius = new_spot(), rng.uniform(5, 10)
        spot(1.4 * radius, (170, 165, 60))
        spot(radius, (60, 38, 25))


def _mildew(rng: np.random.Generator, new_spot: Callable[[], Spot]) -> None:
    for _ in range(rng.integers(5, 12)):
        spot, radius = new_spot(), rng.uniform(5, 11)
        spot(1.3 * radius, (150, 180, 145))
        spot(radius, (215, 222, 210))


def _rust(rng: np.random.Generator, new_spot: Callable[[], Spot]) -> None:
    for _ in range(rng.integers(20, 45)):
        new_spot()(rng.uniform(2, 4), (215, 115, 30))


MARKS = {"healthy": _healthy, "leaf_spot": _leaf_spot, "mildew": _mildew, "rust": _rust}


def write(root: Path, images_per_class: int = _IMAGES_PER_CLASS) -> None:
    """Writes class folders of JPEG files."""
    for number, name in enumerate(MARKS):
        (root / name).mkdir(parents=True)
        for i in range(images_per_class):
            leaf = draw_leaf(np.random.default_rng([number, i]), name)
            leaf.save(root / name / f"{name}_{i:03}.jpg", quality=92)


def draw_leaf(rng: np.random.Generator, condition: str) -> Image.Image:
    length, width = rng.uniform(0.36, 0.46) * _CANVAS_SIDE, rng.uniform(0.2, 0.28) * _CANVAS_SIDE

    def point(along: float, across: float) -> tuple[float, float]:
        """Maps coordinates in [-1, 1], which follow the blade's outline, to pixels."""
        half_width = width * (1 - along**2) * (1 - 0.3 * along)
        return _CANVAS_SIDE / 2 + along * length, _CANVAS_SIDE / 2 + across * half_width

    green = rng.uniform((45, 105, 35), (95, 160, 70))
    blade = Image.new("RGB", (_CANVAS_SIDE, _CANVAS_SIDE), tuple(green.astype(int).tolist()))
    pen, vein = ImageDraw.Draw(blade), tuple((green + 35).astype(int).tolist())
    pen.line([point(-1, 0), point(1, 0)], vein, 3)
    for along in np.linspace(-0.8, 0.6, 6).tolist():
        pen.line([point(along + 0.25, -1), point(along, 0), point(along + 0.25, 1)], vein, 1)

    def new_spot() -> Spot:
        centre = point(rng.uniform(-0.75, 0.7), rng.uniform(-0.8, 0.8))
        return lambda radius, colour: pen.circle(centre, radius, colour)

    MARKS[condition](rng, new_spot)

    outline, steps = Image.new("L", blade.size), np.linspace(-1, 1, 40).tolist()
    ImageDraw.Draw(outline).polygon([point(side * t, side) for side in (1, -1) for t in steps], 255)
    angle, (right, down) = rng.uniform(0, 360), rng.integers(-10, 11, 2).tolist()
    blade = blade.filter(ImageFilter.BoxBlur(1))
    blade, outline = (layer.rotate(angle, translate=(right, down)) for layer in (blade, outline))

    backdrop = rng.uniform(90, 170) + rng.uniform(-15, 15, 3) + rng.normal(0, 8, (6, 6, 1))
    background = Image.fromarray(backdrop.astype(np.uint8)).resize(
        blade.size, Image.Resampling.BILINEAR
    )
    pixels = np.asarray(Image.composite(blade, background, outline).reduce(2)) * rng.uniform(
        0.8, 1.15
    )
    return Image.fromarray((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8))
