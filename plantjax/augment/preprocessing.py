"""The one definition of what a model sees of a photo, in training, scoring and prediction."""

import dataclasses
import itertools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image


class Normalisation(NamedTuple):
    """Of RGB in [0, 1]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


NORMALISATIONS = {
    "imagenet": Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "symmetric": Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),  # To [-1, 1].
    "unit": Normalisation((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
}
FITS = ("auto", "crop", "squash", "crop_or_pad")

IGNORED = 255  # In a mask, a pixel that counts for nothing.


Array = TypeVar("Array", np.ndarray, jax.Array)


class View(NamedTuple):
    place: tuple[float, float] = (0.5, 0.5)  # Down and across, in the room that the photo leaves.
    mirrored: bool = False
    upside_down: bool = False

    def flipped(self, pixels: Array, axis: int = 0) -> Array:
        """With rows along `axis`, and columns along the next. It is its own inverse."""
        axes = tuple(axis + i for i, flip in enumerate((self.upside_down, self.mirrored)) if flip)
        return pixels.__array_namespace__().flip(pixels, axes) if axes else pixels


_PLACES = ((0.5, 0.5), (0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0))
VIEWS = {
    "centre": [View()],
    "flips": [View(_PLACES[0], *flips) for flips in itertools.product((False, True), repeat=2)],
    "ten_crop": [View(place, mirrored) for mirrored in (False, True) for place in _PLACES],
}


@dataclasses.dataclass(frozen=True)
class DecodeOptions:
    """How a file's pixels become 8-bit RGB. A run stores it, and reads so ever after."""

    bits: int = 0  # In use in the data set's 16-bit photos; 0 if it has none.
    ignores_hot_pixels: bool = True  # If not, each photo's brightest pixel decides its range.
    on_black: bool = True  # If not, alpha is dropped.
    to_srgb: bool = True  # If not, only CMYK's colour profile is applied.

    def in_words(self) -> str:
        steps = ["convert it to sRGB" if self.to_srgb else "make it RGB"]
        steps += ["composite it on black"] * self.on_black
        deep = f"map 16-bit values from 0 to {2**self.bits - 1} onto 0 to 255"
        return ", ".join([deep] * bool(self.bits) + steps)


DEFAULT_DECODING = DecodeOptions()


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    image_size: int
    view_fraction: float  # Of the photo's short side, where the fit is "crop".
    mean: tuple[float, ...] = NORMALISATIONS["imagenet"].mean
    std: tuple[float, ...] = NORMALISATIONS["imagenet"].std
    fit: str = "crop"
    reading: DecodeOptions = DEFAULT_DECODING

    @property
    def scales(self) -> bool:
        return self.fit != "crop_or_pad"

    @property
    def short_side(self) -> float:
        """The short side below which a photo's view would have to be enlarged."""
        return self.image_size / (self.view_fraction if self.fit == "crop" else 1)

    def scale(self, height: int, width: int) -> float:
        """The share of its side at which a photo has to be decoded."""
        return self.short_side / min(height, width) if self.scales else 1

    def box(self, extent: Array, place: tuple[float, float] = _PLACES[0]) -> tuple[Array, Array]:
        """A view's corners (y, x), in pixels: height and width [2] -> float [2], float [2]."""
        if not self.scales:
            room = extent - self.image_size
            start = abs(room) * np.array(place) // 1 * (2 * (room > 0) - 1)
            return start, start + self.image_size
        sides = extent if self.fit == "squash" else extent.min() * self.view_fraction
        start = (extent - sides) * np.array(place)
        return start, start + sides

    def in_words(self) -> str:
        """What `views` does for the centre."""
        size = f"{self.image_size} x {self.image_size}"
        rule = {
            "crop": f"take the centred square of {self.view_fraction} times its short side, and "
            f"resize that to {size}",
            "squash": f"resize all of it to {size}",
            "crop_or_pad": f"take its centre {size} unscaled, with black beyond the photo",
        }
        resizing = ", bilinear and antialiased" * self.scales
        steps = f"{self.reading.in_words()}, {rule[self.fit]}{resizing}"
        return f"Turn the photo upright by its EXIF tag, {steps}."

    def views(self, photo: Image.Image, kind: str) -> np.ndarray:
        """The views named `kind` of an RGB photo: uint8 [V, S, S, 3]."""
        crops = {place: self._view(photo, place) for place in {view.place for view in VIEWS[kind]}}
        return np.stack([view.flipped(crops[view.place]) for view in VIEWS[kind]])

    def normalisation(self) -> np.ndarray:
        """From RGB in [0, 1] to the model's input, as an affine map: float32 [3, 4]."""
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
            return np.asarray(photo.crop((left, top, right, bottom)))  # Black beyond the photo.
        box = (left, top, min(right, photo.width), min(bottom, photo.height))
        return np.asarray(photo.resize((self.image_size,) * 2, Image.Resampling.BILINEAR, box))


def resized_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """uint8 [H, W] at another height and width, with no new value."""
    return np.asarray(Image.fromarray(mask).resize(size[::-1], Image.Resampling.NEAREST))


def with_priors(inputs: jax.Array, priors: jax.Array | None) -> jax.Array:
    """Adds a channel that is 1 where a segmenter's masks [B, S, S] have a plant, and else 0."""
    if priors is None:
        return inputs
    plant = (priors > 0) & (priors != IGNORED)
    return jnp.concatenate([inputs, plant[..., None].astype(inputs.dtype)], axis=3)
