"""Augmentation, written once as a pure function of a key, to run on the host or the device."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp

from plantjax.augment import colour, geometry
from plantjax.preprocessing import Preprocessing

Stage = Literal["geometry", "pixels", "colour"]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`apply(key, strength, x)` works on one image; its docstring explains its config key.

    The stages run in this order:
        geometry: x is a `geometry.Window`; returns another.
        pixels: x is RGB in [0, 1], float32 [S, S, 3]; returns the same shape.
        colour: x is the mean colour [3]; returns a homogeneous matrix [4, 4].
    """

    apply: Callable[[jax.Array, float, Any], Any]
    stage: Stage = "pixels"
    strongest: float = float("inf")


AUGMENTATIONS = {
    "crop": Augmentation(geometry.crop, "geometry", strongest=0.99),
    "horizontal_flip": Augmentation(geometry.horizontal_flip, "geometry", strongest=1),
    "brightness": Augmentation(colour.brightness, "colour", strongest=1),
    "contrast": Augmentation(colour.contrast, "colour", strongest=1),
    "saturation": Augmentation(colour.saturation, "colour", strongest=1),
    "lighting": Augmentation(colour.lighting, "colour"),
}


@dataclasses.dataclass(frozen=True)
class Augmenter:
    strengths: Mapping[str, float]
    preprocessing: Preprocessing

    @property
    def smallest_area(self) -> float:
        """The least share of a photo's area that a crop keeps."""
        return 1 - self.strengths.get("crop", 0)

    def __call__(
        self, key: jax.Array, positions: jax.Array, canvases: jax.Array, extents: jax.Array
    ) -> jax.Array:
        """Model inputs: int32 [B], uint8 [B, H, W, 3], int32 [B, 2] -> float32 [B, S, S, 3].

        An image's draws follow from its position in the global batch, so they are the same
        however that batch is divided among devices and hosts.
        """
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, positions)
        return jax.vmap(self._augment)(keys, canvases, extents.astype(jnp.float32))

    def _augment(self, key: jax.Array, canvas: jax.Array, extent: jax.Array) -> jax.Array:
        window = geometry.Window(*self.preprocessing.square(extent), extent)
        for apply in self._stage("geometry", key):
            window = apply(window)
        image = geometry.resample(canvas, window, self.preprocessing.image_size) / 255
        for apply in self._stage("pixels", key):
            image = apply(image)
        mean, matrix = jnp.append(colour.mean_colour(image), 1), jnp.eye(4)
        for apply in self._stage("colour", key):
            matrix = colour.transform(apply(colour.transform(matrix, mean)[:3]), matrix)
        return colour.recolour(image, colour.transform(self.preprocessing.normalisation(), matrix))

    def _stage(self, stage: Stage, key: jax.Array) -> Iterator[Callable[[Any], Any]]:
        for name, augmentation in AUGMENTATIONS.items():
            if augmentation.stage == stage and (strength := self.strengths.get(name)):
                # Keyed by name, so that turning one off leaves the others' draws as they were.
                own_key = jax.random.fold_in(key, jnp.uint32(zlib.crc32(name.encode())))
                yield functools.partial(augmentation.apply, own_key, float(strength))
