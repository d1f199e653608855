"""A run's training and validation arrays, each with a row per photo."""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from plantjax.data import cache
from plantjax.data.photos import Photo
from plantjax.dataset import Dataset
from plantjax.devices import Devices
from plantjax.errors import UserError
from plantjax.features import Features
from plantjax.inference import Inference
from plantjax.plan import Plan
from plantjax.preprocessing import resized_mask


class Arrays:
    def __init__(self, plan: Plan, data: Dataset) -> None:
        self._plan, self._data = plan, data

    def for_steps(self) -> dict[str, cache.Arrays]:
        """By split."""
        if not self._plan.trains_on_features:
            return {split: self.pixels(split) for split in ("train", "val")}
        return {
            split: {"inputs": inputs, "targets": self._encoded(split)}
            for split, inputs in Features(self._plan).of_splits(self._data).items()
        }

    def pixels(self, split: str) -> cache.Arrays:
        """`images` and `targets`, with `extents` for augmenting, and any segmenter's `priors`."""
        plan, own, truth = self._plan, self._photos(split), self._data.masks
        is_augmented = split == "train" and plan.augmenter.is_on
        # Training comes first, so that a disk too small for all is found before any decoding.
        room = plan.decoded_bytes if split == "train" else 0
        if is_augmented and plan.canvas:
            arrays = cache.whole_photos(own, plan.canvas, room)
        else:
            arrays = cache.centre_views(own, plan.augmenter.preprocessing, room)
        shape = arrays["images"].shape[1:3]
        extents = arrays.get("extents", np.full((len(own), 2), shape, np.int32))
        sizes = list(map(tuple, extents.tolist()))
        if is_augmented:
            arrays["extents"] = extents
        if plan.origin.segmenter:
            arrays["priors"] = self._priors(own, shape, sizes)
        if not truth:
            return arrays | {"targets": self._encoded(split)}
        masks = cache.decoded(
            own,
            shape,
            (truth.identity(own), sizes),
            lambda i: resized_mask(truth.read(own[i]), sizes[i]),
        )
        return arrays | {"targets": masks}

    def _encoded(self, split: str) -> np.ndarray:
        return self._plan.task.encode([sample.target for sample in self._data.stored(split)])

    def _photos(self, split: str) -> list[Photo]:
        return self._data.photos_of(self._data.stored(split))

    def _priors(
        self, own: Sequence[Photo], shape: tuple[int, ...], sizes: Sequence[tuple[int, int]]
    ) -> np.ndarray:
        """Predicted masks, uint8 [N, H, W]."""

        def fill(masks: np.ndarray) -> None:
            answers = self._segmenter.answers([photo.path for photo in own])
            for row, (photo, size, answer) in enumerate(zip(own, sizes, answers, strict=True)):
                if isinstance(answer, UserError):
                    raise UserError(f"Cannot segment {photo.path}: {answer}")
                masks[row, : size[0], : size[1]] = self._segmenter.task.at_size(answer.output, size)

        return cache.array(own, shape, np.uint8, (self._plan.origin.segmenter_record, sizes), fill)

    @functools.cached_property
    def _segmenter(self) -> Inference:
        # On one device of each process, which then need not wait for one another.
        assert self._plan.origin.segmenter
        devices = Devices(jax.local_devices()[:1])
        return Inference(self._plan.origin.segmenter, devices, self._plan.network.kernels)
