"""Augmentations as pure JAX functions of a random key, which run on the host or the device."""

import dataclasses
import enum
import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp

from plantjax.augment import colour, detail, geometry, occlusion, resampling
from plantjax.augment.geometry import Window
from plantjax.augment.preprocessing import Preprocessing

__all__ = ["AUGMENTATIONS", "CLAMP", "Augmentation", "Augmenter", "Cropping", "Window"]

Stage = Literal["geometry", "pixels", "colour", "mixing"]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`apply(key, strength, x)` augments one image. Its docstring describes its config key.

    The stages run in this order, except that with `augment.clamp` colour precedes pixels:
        geometry: x is a `Window`; returns another.
        pixels: x is RGB in [0, 1], float32 [S, S, 3]; returns the same shape.
        colour: x is the mean colour [3]; returns a homogeneous matrix [4, 4].
        mixing: x is S; returns another image's share of each pixel, float32 [S, S].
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
    "erasing": Augmentation(occlusion.erasing, max_strength=1),
    "mixup": Augmentation(occlusion.mixup, "mixing"),
    "cutmix": Augmentation(occlusion.cutmix, "mixing"),
}
_LOSSLESS = ("horizontal_flip", "vertical_flip", "transpose")  # These need no interpolation.
CLAMP = "clamp"  # The one key under `augment` that is a switch, and not an augmentation.


class Cropping(enum.Enum):
    """When the model may be shown only a part of a photo."""

    ALWAYS = enum.auto()  # A crop has the same label as the whole photo.
    IN_TRAINING = enum.auto()  # Masks are cropped with the photo, but predicted for all of it.
    NEVER = enum.auto()  # A crop would change a count, so crops and rotations zoom out instead.


@dataclasses.dataclass(frozen=True)
class Augmenter:
    """Applies the enabled augmentations to a batch, and normalises it."""

    strengths: Mapping[str, float]
    preprocessing: Preprocessing
    cropping: Cropping = Cropping.ALWAYS
    resized_to: int = 0  # The output's side, with progressive resizing.

    def resized(self, size: int) -> Self:
        """A copy that gives the same views at another resolution."""
        return dataclasses.replace(self, resized_to=size) if self.resized_to else self

    @property
    def size(self) -> int:
        return self.resized_to or self.preprocessing.image_size

    @property
    def mixes(self) -> list[str]:
        """The names of the enabled augmentations that mix images."""
        enabled = (name for name in AUGMENTATIONS if self.strengths.get(name))
        return [name for name in enabled if AUGMENTATIONS[name].stage == "mixing"]

    @property
    def keeps_whole_photo(self) -> bool:
        return self.cropping is Cropping.NEVER

    @property
    def is_enabled(self) -> bool:
        return bool(self.resized_to) or any(self.strengths.get(name) for name in AUGMENTATIONS)

    @property
    def needs_whole_photos(self) -> bool:
        """Whether the input must be whole photos, rather than the views that validation sees."""
        geometric = (name for name, entry in AUGMENTATIONS.items() if entry.stage == "geometry")
        resamples = any(self.strengths.get(name) for name in geometric if name not in _LOSSLESS)
        return resamples and self.preprocessing.scales

    @property
    def min_crop_area(self) -> float:
        """The smallest fraction of a photo's area that a crop can keep."""
        return 1 if self.keeps_whole_photo else 1 - self.strengths.get("crop", 0)

    def __call__(
        self, key: jax.Array, positions: jax.Array, canvases: jax.Array, extents: jax.Array
    ) -> tuple[jax.Array, Window]:
        """Returns the model's inputs, float32 [B, S, S, 3], and a `Window` for each image.

        `canvases`, uint8 [B, H, W, 3], are padded photos if it `needs_whole_photos`, and otherwise
        centre views. `extents`, int32 [B, 2], are their sizes without padding. `positions`,
        int32 [B], are their indices in the global batch and seed the random draws, so the result
        does not depend on how the batch is sharded. The windows let the caller apply the same
        geometry to each target.
        """
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, positions)
        return jax.vmap(self._augment)(keys, canvases, extents)

    def mix(self, key: jax.Array, inputs: jax.Array, others: jax.Array) -> tuple[jax.Array, ...]:
        """Mixes each of `inputs` [B, S, S, C] with its row of `others`, in one way drawn for it.

        Also returns the other image's share of each result, float32 [B].
        """

        def draw(key: jax.Array) -> jax.Array:
            ways = [apply(self.size) for apply in self._enabled("mixing", key).values()]
            choice = jax.random.randint(_key_for(key, "mixing"), (), 0, len(ways))
            return jax.lax.select_n(choice, *ways)

        shares = jax.lax.optimization_barrier(jax.vmap(draw)(jax.random.split(key, len(inputs))))
        mixed = jax.lax.optimization_barrier(inputs + shares[..., None] * (others - inputs))
        return mixed, shares.mean(axis=(1, 2))

    def _window(self, key: jax.Array, extent: jax.Array) -> Window:
        extent = extent.astype(jnp.float32)
        aspect = extent[1] / extent[0] if self.preprocessing.fit == "squash" else 1.0
        # Validation's views have been cropped already.
        box = self.preprocessing.box(extent) if self.needs_whole_photos else (0 * extent, extent)
        window = Window(*box, extent, aspect=aspect)
        for apply in self._enabled("geometry", key).values():
            window = apply(window)
        return geometry.enclose_photo(window) if self.keeps_whole_photo else window

    def _augment(
        self, key: jax.Array, canvas: jax.Array, extent: jax.Array
    ) -> tuple[jax.Array, Window]:
        window = self._window(key, extent)
        # A rotation needs ever more gathers as it shrinks the photo, so it keeps the full size.
        size = self.size if window.angle is None else self.preprocessing.image_size
        image = resampling.resample(canvas, window, size)
        if self.keeps_whole_photo:  # Black borders would never occur at prediction time.
            image = resampling.fill_border(image, canvas, window)
        image = jax.image.resize(image, (self.size, self.size, 3), "linear") / 255
        jitters = self._enabled("colour", key)
        if jitters and self.strengths.get(CLAMP):
            ranks = [jax.random.uniform(_key_for(key, f"{name} order")) for name in jitters]
            order = jnp.argsort(jnp.stack(ranks))
            image = colour.apply_clamped(list(jitters.values()), order, image)
            jitters = {}
        for apply in self._enabled("pixels", key).values():
            image = apply(image)
        matrix = colour.compose(list(jitters.values()), image)
        matrix = colour.matmul(self.preprocessing.normalisation(), matrix)
        return colour.recolour(image, matrix), window

    def _enabled(self, stage: Stage, key: jax.Array) -> dict[str, Callable[[Any], Any]]:
        return {
            name: functools.partial(augmentation.apply, _key_for(key, name), float(strength))
            for name, augmentation in AUGMENTATIONS.items()
            if augmentation.stage == stage and (strength := self.strengths.get(name))
        }


def _key_for(key: jax.Array, name: str) -> jax.Array:
    """Derives a key by name, so that disabling one augmentation does not change the others."""
    return jax.random.fold_in(key, jnp.uint32(zlib.crc32(name.encode())))
