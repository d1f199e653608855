"""The one definition of what a model sees of a photo, in training, scoring and prediction."""

import dataclasses
from typing import TypeVar

import jax
import numpy as np
from PIL import Image

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# Each view is a square's place (down, across) in the room that the photo leaves around it,
# and whether it is mirrored.
_PLACES = ((0.5, 0.5), (0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0))
VIEWS = {
    "centre": [(_PLACES[0], False)],
    "ten_crop": [(place, mirrored) for mirrored in (False, True) for place in _PLACES],
}

Array = TypeVar("Array", np.ndarray, jax.Array)


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    image_size: int
    view_fraction: float  # Of the photo's short side.
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    @property
    def short_side(self) -> float:
        """The short side at which a view of a photo has exactly the model's size."""
        return self.image_size / self.view_fraction

    def square(self, extent: Array, place: tuple[float, float] = _PLACES[0]) -> tuple[Array, Array]:
        """A view's corners (y, x), in pixels: height and width [2] -> float [2], float [2]."""
        side = extent.min() * self.view_fraction
        start = (extent - side) * np.array(place)
        return start, start + side

    def views(self, photo: Image.Image, kind: str) -> np.ndarray:
        """The views named `kind` of an RGB photo: uint8 [V, S, S, 3]."""
        extent = np.array([photo.height, photo.width])
        crops = {}
        for place in {place for place, _ in VIEWS[kind]}:
            (top, left), (bottom, right) = self.square(extent, place)
            box = (left, top, min(right, photo.width), min(bottom, photo.height))
            size = (self.image_size, self.image_size)
            crops[place] = np.asarray(photo.resize(size, Image.Resampling.BILINEAR, box))
        return np.stack([crops[at][:, :: -1 if mirrored else 1] for at, mirrored in VIEWS[kind]])

    def normalisation(self) -> np.ndarray:
        """From RGB in [0, 1] to the model's input, as an affine map: float32 [3, 4]."""
        std = np.array(self.std)
        return np.column_stack([np.diag(1 / std), -np.array(self.mean) / std]).astype(np.float32)

    def normalise(self, images: jax.Array) -> jax.Array:
        """uint8 [B, S, S, 3] -> float32 [B, S, S, 3]."""
        matrix = self.normalisation()
        scale, offset = np.diag(matrix) / 255, matrix[:, 3]
        return images.astype(np.float32) * scale[None, None, None] + offset[None, None, None]
