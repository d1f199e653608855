"""Synthetic rosettes with exact masks and leaf counts, in CVPPP's layout."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_OVERSAMPLING = 2
_GOLDEN_ANGLE = np.deg2rad(137.5)
_MIN_LEAF_PIXELS = 6  # Every leaf must have this many visible pixels.
_PALETTE = np.vstack([np.zeros(3), np.random.default_rng(0).integers(60, 256, (255, 3))])


class Directory(NamedTuple):
    size: tuple[int, int]  # Width and height.
    leaves: tuple[int, int]  # Minimum and maximum count.
    slenderness: float  # A leaf's width relative to its length.
    green: tuple[int, int, int]


DIRECTORIES = {
    "A1": Directory((120, 128), (5, 12), 0.30, (85, 150, 55)),
    "A2": Directory((128, 136), (2, 9), 0.24, (60, 125, 70)),
    "A3": Directory((168, 140), (2, 7), 0.38, (110, 165, 60)),
}


def write(root: Path, images_per_directory: int = 200) -> None:
    for number, (name, directory) in enumerate(DIRECTORIES.items()):
        (root / name).mkdir(parents=True)
        rows = []
        for i in range(images_per_directory):
            photo, labels = draw(np.random.default_rng([number, i]), directory)
            stem = root / name / f"plant{1 + i + i // 4:03}"  # CVPPP's numbers have gaps too.
            photo.convert("RGBA").save(f"{stem}_rgb.png", compress_level=1)
            masks = {"label": labels, "fg": labels > 0, "centers": _centres(labels)}
            for ending, values in masks.items():
                mask = Image.fromarray(values.astype(np.uint8))
                mask.putpalette(_PALETTE.astype(np.uint8).tobytes())
                mask.save(f"{stem}_{ending}.png")
            rows.append(f"{stem.name}_rgb.png, {labels.max()}\n")
        (root / name / f"{name}.csv").write_text("".join(rows))


def draw(rng: np.random.Generator, directory: Directory) -> tuple[Image.Image, np.ndarray]:
    """Returns an RGB image and its instance mask uint8 [H, W]: 0 is soil, 1 to n are leaves."""
    size = np.array(directory.size) * _OVERSAMPLING
    while True:
        photo, labels = _soil(rng, size), Image.new("L", tuple(size.tolist()))
        count = int(rng.integers(*directory.leaves, endpoint=True))
        centre, start_angle = size * rng.uniform(0.45, 0.55, 2), rng.uniform(0, 2 * np.pi)
        longest = size.min() * rng.uniform(0.28, 0.42)
        green = np.array(directory.green) * rng.uniform(0.8, 1.15, 3)
        for leaf in range(count):  # The oldest first; the younger are smaller, paler and on top.
            length = longest * (1 - 0.65 * leaf / count) * rng.uniform(0.88, 1.08)
            angle = start_angle + leaf * _GOLDEN_ANGLE + rng.normal(0, 0.12)
            outline = _outline(centre, angle, length, directory.slenderness * rng.uniform(0.8, 1.2))
            shade = green * (0.8 + 0.35 * leaf / count + rng.normal(0, 0.05))
            pen = ImageDraw.Draw(photo)
            pen.polygon(outline, _colour(shade), _colour(0.7 * shade))
            pen.line([tuple(centre), outline[len(outline) // 2]], _colour(1.25 * shade))
            ImageDraw.Draw(labels).polygon(outline, leaf + 1)
        mask = np.asarray(labels.resize(directory.size, Image.Resampling.NEAREST))
        if np.bincount(mask.ravel(), minlength=count + 1).min() >= _MIN_LEAF_PIXELS:
            pixels = np.asarray(photo.reduce(_OVERSAMPLING)) * rng.uniform(0.8, 1.2)
            noisy = pixels + rng.normal(0, 3, pixels.shape)
            return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), mask


def _outline(
    centre: np.ndarray, angle: float, length: float, slenderness: float
) -> list[tuple[float, float]]:
    """Returns the polygon of a stalk that widens into a blade, from the centre to tip and back."""
    along = np.linspace(0, 1, 30)
    blade = np.sqrt(np.maximum(1 - ((along - 0.65) / 0.35) ** 2, 0))
    across = np.maximum(0.8 * slenderness * blade, 0.025 * (along < 0.65))
    points = np.concatenate([along + 1j * across, (along - 1j * across)[::-1]])
    placed = complex(*centre) + length * np.exp(1j * angle) * points
    return [(point.real, point.imag) for point in placed.tolist()]


def _soil(rng: np.random.Generator, size: np.ndarray) -> Image.Image:
    """Draws soil with stones, specks of moss and the rim of a pot."""
    texture = rng.uniform((55, 40, 30), (105, 80, 60)) * rng.uniform(0.6, 1.4, (40, 40, 1))
    soil = Image.fromarray(texture.astype(np.uint8)).resize(
        size.tolist(), Image.Resampling.BILINEAR
    )
    pen = ImageDraw.Draw(soil)
    for colour, max_count in (((185, 180, 170), 14), ((80, 110, 45), 25)):
        for _ in range(rng.integers(max_count)):
            position, radius = (size * rng.random(2)).tolist(), rng.uniform(1, 4)
            pen.circle(position, radius, _colour(np.array(colour) * rng.uniform(0.7, 1.2)))
    rim = _colour(rng.uniform(20, 200) + rng.uniform(-15, 15, 3))
    pen.circle((size / 2).tolist(), size.max() * rng.uniform(0.5, 0.7), outline=rim, width=9)
    return soil.filter(ImageFilter.BoxBlur(1))


def _centres(labels: np.ndarray) -> np.ndarray:
    """Marks each leaf's pixel that is nearest to its centroid: uint8 [H, W]."""
    centres = np.zeros_like(labels)
    for leaf in range(1, labels.max() + 1):
        pixels = np.argwhere(labels == leaf)
        centres[tuple(pixels[np.square(pixels - pixels.mean(axis=0)).sum(axis=1).argmin()])] = 1
    return centres


def _colour(rgb: np.ndarray) -> tuple[int, ...]:
    return tuple(rgb.clip(0, 255).astype(int).tolist())
