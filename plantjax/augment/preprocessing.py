"""Resizing, cropping and normalisation, shared by training, evaluation and prediction."""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image


class Normalisation(NamedTuple):
    """The mean and standard deviation per channel, for RGB in [0, 1]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


NORMALISATIONS = {
    "imagenet": Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "symmetric": Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),  # To [-1, 1].
    "unit": Normalisation((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
}
FITS = ("auto", "crop", "squash", "crop_or_pad")

IGNORED = 255  # The ignore index: mask pixels that count in neither loss nor metrics.

_CENTRE = (0.5, 0.5)
_FIVE_CROPS = (_CENTRE, (0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0))


class View(NamedTuple):
    """One crop and flip of a photo, for test-time augmentation."""

    place: tuple[float, float] = _CENTRE  # The crop's (y, x), from 0 (top, left) to 1.
    mirrored: bool = False
    upside_down: bool = False

    def flipped[Array: (np.ndarray, jax.Array)](self, pixels: Array, axis: int = 0) -> Array:
        """Applies or undoes the view's flips. Rows lie along `axis`, and columns along the next."""
        axes = tuple(axis + i for i, flip in enumerate((self.upside_down, self.mirrored)) if flip)
        return pixels.__array_namespace__().flip(pixels, axes) if axes else pixels


VIEWS = {
    "centre": [View()],
    "flips": [View(_CENTRE, *flips) for flips in itertools.product((False, True), repeat=2)],
    "ten_crop": [View(place, mirrored) for mirrored in (False, True) for place in _FIVE_CROPS],
}


@dataclasses.dataclass(frozen=True)
class DecodeOptions:
    """How a file's pixels become 8-bit RGB. A run stores these, so it always decodes alike."""

    bits: int = 0  # The bit depth that the data set's 16-bit photos use; 0 if it has none.
    ignores_hot_pixels: bool = True  # If false, a photo's brightest pixel sets its range.
    on_black: bool = True  # Composite transparent pixels on black. If false, drop the alpha.
    to_srgb: bool = True  # Apply colour profiles. If false, only a CMYK photo's is applied.
    # Whether a JPEG that is decoded at reduced size must give the views that its full size would.
    reduces_faithfully: bool = True

    def describe(self) -> str:
        steps = ["convert it to sRGB" if self.to_srgb else "make it RGB"]
        if self.bits:
            steps.insert(0, f"map 16-bit values from 0 to {2**self.bits - 1} onto 0 to 255")
        if self.on_black:
            steps.append("composite it on black")
        return ", ".join(steps)


DEFAULT_DECODING = DecodeOptions()


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    image_size: int
    view_fraction: float  # The part of the short side that is kept when `fit` is "crop".
    mean: tuple[float, ...] = NORMALISATIONS["imagenet"].mean
    std: tuple[float, ...] = NORMALISATIONS["imagenet"].std
    fit: str = "crop"
    reading: DecodeOptions = DEFAULT_DECODING

    @property
    def scales(self) -> bool:
        return self.fit != "crop_or_pad"

    @property
    def short_side(self) -> float:
        """The shortest side, in pixels, that a photo can have without being upsampled."""
        return self.image_size / (self.view_fraction if self.fit == "crop" else 1)

    def scale(self, height: int, width: int) -> float:
        """Returns the factor by which a photo can be scaled in decoding and still fill a view."""
        return self.short_side / min(height, width) if self.scales else 1

    def box[Array: (np.ndarray, jax.Array)](
        self, extent: Array, place: tuple[float, float] = _CENTRE
    ) -> tuple[Array, Array]:
        """Returns a view's top-left and bottom-right (y, x), given the photo's height and width."""
        if not self.scales:
            margin = extent - self.image_size
            start = abs(margin) * np.array(place) // 1 * (2 * (margin > 0) - 1)
            return start, start + self.image_size
        sides = extent if self.fit == "squash" else extent.min() * self.view_fraction
        start = (extent - sides) * np.array(place)
        return start, start + sides

    def describe(self) -> str:
        """Describes how the centre view is made, for users of an exported model."""
        size = f"{self.image_size} x {self.image_size}"
        rule = {
            "crop": f"take the centred square of {self.view_fraction} times its short side, and "
            f"resize that to {size}",
            "squash": f"resize all of it to {size}",
            "crop_or_pad": f"take its centre {size} unscaled, with black beyond the photo",
        }
        resizing = ", bilinear and antialiased" if self.scales else ""
        steps = f"{self.reading.describe()}, {rule[self.fit]}{resizing}"
        return f"Turn the photo upright by its EXIF tag, {steps}."

    def views(self, photo: Image.Image, kind: str) -> np.ndarray:
        """Returns the views `VIEWS[kind]` of an RGB photo: uint8 [V, S, S, 3]."""
        crops = {place: self._view(photo, place) for place in {view.place for view in VIEWS[kind]}}
        return np.stack([view.flipped(crops[view.place]) for view in VIEWS[kind]])

    def normalisation(self) -> np.ndarray:
        """Returns the affine map from RGB in [0, 1] to the model's input: float32 [3, 4]."""
        std = np.array(self.std)
        return np.column_stack([np.diag(1 / std), -np.array(self.mean) / std]).astype(np.float32)

    def normalise(self, images: jax.Array) -> jax.Array:
        """uint8 [B, S, S, 3] -> float32 [B, S, S, 3]."""
        matrix = self.normalisation()
        scale, offset = np.diag(matrix) / 255, matrix[:, 3]
        return images.astype(np.float32) * scale[None, None, None] + offset[None, None, None]

    def _view(self, photo: Image.Image, place: tuple[float, float]) -> np.ndarray:
        (top, left), (bottom, right) = self.box(np.array([photo.height, photo.width]), place)
        if not self.scales:
            return np.asarray(photo.crop((left, top, right, bottom)))  # Pillow pads with black.
        box = (left, top, min(right, photo.width), min(bottom, photo.height))
        return np.asarray(photo.resize((self.image_size,) * 2, Image.Resampling.BILINEAR, box))


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes a mask, uint8 [H, W], to a height and width by nearest neighbour."""
    return np.asarray(Image.fromarray(mask).resize(size[::-1], Image.Resampling.NEAREST))


def append_mask_channel(inputs: jax.Array, input_masks: jax.Array | None) -> jax.Array:
    """Appends a channel that is 1 where a segmenter's masks [B, S, S] are foreground, else 0."""
    if input_masks is None:
        return inputs
    plant = (input_masks > 0) & (input_masks != IGNORED)
    return jnp.concatenate([inputs, plant[..., None].astype(inputs.dtype)], axis=3)
