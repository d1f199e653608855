"""Augmentation, written once as a pure function of a key, to run on the host or the device."""

import dataclasses
import enum
import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp

from plantjax.augment import colour, detail, geometry, resampling
from plantjax.augment.geometry import Window
from plantjax.augment.preprocessing import Preprocessing

__all__ = ["AUGMENTATIONS", "CLAMP", "Augmentation", "Augmenter", "Cropping", "Window"]

Stage = Literal["geometry", "pixels", "colour"]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`apply(key, strength, x)` works on one image; its docstring explains its config key.

    The stages run in this order, except that clamped colour changes come before pixels:
        geometry: x is a `Window`; returns another.
        pixels: x is RGB in [0, 1], float32 [S, S, 3]; returns the same shape.
        colour: x is the mean colour [3]; returns a homogeneous matrix [4, 4].
    """

    apply: Callable[[jax.Array, float, Any], Any]
    stage: Stage = "pixels"
    max_strength: float = float("inf")


AUGMENTATIONS = {
    "crop": Augmentation(geometry.crop, "geometry", max_strength=0.99),
    "horizontal_flip": Augmentation(geometry.horizontal_flip, "geometry", max_strength=1),
    "vertical_flip": Augmentation(geometry.vertical_flip, "geometry", max_strength=1),
    "transpose": Augmentation(geometry.transpose, "geometry", max_strength=1),
    "rotation": Augmentation(geometry.rotation, "geometry", max_strength=180),
    "brightness": Augmentation(colour.brightness, "colour", max_strength=1),
    "contrast": Augmentation(colour.contrast, "colour", max_strength=1),
    "saturation": Augmentation(colour.saturation, "colour", max_strength=1),
    "lighting": Augmentation(colour.lighting, "colour"),
    "blur": Augmentation(detail.blur, max_strength=3),
    "sharpness": Augmentation(detail.sharpness, max_strength=1),
}
_EXACT = ("horizontal_flip", "vertical_flip", "transpose")  # They move whole pixels.
CLAMP = "clamp"  # The one key under `augment` that is a switch, and not an augmentation.


class Cropping(enum.Enum):
    """When the model may be shown only a part of a photo."""

    ALWAYS = enum.auto()  # A part has the same label as the whole.
    IN_TRAINING = enum.auto()  # A mask is cropped with its photo, but is predicted for all of it.
    NEVER = enum.auto()  # A part has another count. Crops and rotations shrink the photo instead.


@dataclasses.dataclass(frozen=True)
class Augmenter:
    strengths: Mapping[str, float]
    preprocessing: Preprocessing
    cropping: Cropping = Cropping.ALWAYS

    @property
    def keeps_whole_photo(self) -> bool:
        return self.cropping is Cropping.NEVER

    @property
    def is_on(self) -> bool:
        return any(self.strengths.get(name) for name in AUGMENTATIONS)

    @property
    def needs_photos(self) -> bool:
        """Whether it takes whole photos. If not, it works on the views that validation sees."""
        moves = (name for name, own in AUGMENTATIONS.items() if own.stage == "geometry")
        resamples = any(self.strengths.get(name) for name in moves if name not in _EXACT)
        fit = self.preprocessing.fit
        return self.is_on and (fit == "crop" or (fit == "squash" and resamples))

    @property
    def smallest_area(self) -> float:
        """The least share of a photo's area that a crop keeps."""
        return 1 if self.keeps_whole_photo else 1 - self.strengths.get("crop", 0)

    def __call__(
        self, key: jax.Array, positions: jax.Array, canvases: jax.Array, extents: jax.Array
    ) -> tuple[jax.Array, Window]:
        """int32 [B], uint8 [B, H, W, 3], int32 [B, 2] -> float32 [B, S, S, 3], and B windows.

        The windows say which part of each photo is shown, so that its target can be moved alike.
        An image's draws follow from its position in the global batch, so they are the same
        however that batch is divided among devices and hosts.
        """
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, positions)
        return jax.vmap(self._augment)(keys, canvases, extents)

    def _window(self, key: jax.Array, extent: jax.Array) -> Window:
        extent = extent.astype(jnp.float32)
        aspect = extent[1] / extent[0] if self.preprocessing.fit == "squash" else 1.0
        window = Window(*self.preprocessing.box(extent), extent, aspect=aspect)
        for apply in self._stage("geometry", key).values():
            window = apply(window)
        return geometry.around_photo(window) if self.keeps_whole_photo else window

    def _augment(
        self, key: jax.Array, canvas: jax.Array, extent: jax.Array
    ) -> tuple[jax.Array, Window]:
        window = self._window(key, extent)
        image = resampling.resample(canvas, window, self.preprocessing.image_size)
        if self.keeps_whole_photo:  # A black frame on every image would be missed in prediction.
            image = resampling.filled(image, canvas, window)
        image /= 255
        changes = self._stage("colour", key)
        if changes and self.strengths.get(CLAMP):
            lots = [jax.random.uniform(_own(key, f"{name} order")) for name in changes]
            image = colour.clamped(list(changes.values()), jnp.argsort(jnp.stack(lots)), image)
            changes = {}
        for apply in self._stage("pixels", key).values():
            image = apply(image)
        matrix = colour.composed(list(changes.values()), image)
        matrix = colour.transform(self.preprocessing.normalisation(), matrix)
        return colour.recolour(image, matrix), window

    def _stage(self, stage: Stage, key: jax.Array) -> dict[str, Callable[[Any], Any]]:
        return {
            name: functools.partial(augmentation.apply, _own(key, name), float(strength))
            for name, augmentation in AUGMENTATIONS.items()
            if augmentation.stage == stage and (strength := self.strengths.get(name))
        }


def _own(key: jax.Array, name: str) -> jax.Array:
    """By name, so that turning one augmentation off leaves the others' draws as they were."""
    return jax.random.fold_in(key, jnp.uint32(zlib.crc32(name.encode())))
