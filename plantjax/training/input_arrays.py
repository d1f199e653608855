"""A run's training and validation arrays, each with a row per photo."""

import functools
from collections.abc import Sequence

import numpy as np

from plantjax.core.devices import Devices
from plantjax.core.errors import UserError
from plantjax.data.dataset import Dataset
from plantjax.data.images import cache
from plantjax.data.images.photos import Photo
from plantjax.runs.inference import Inference
from plantjax.training.feature_cache import FeatureCache
from plantjax.training.plan import Plan


class InputArrays:
    def __init__(self, plan: Plan, data: Dataset) -> None:
        self._plan, self._data = plan, data

    def for_steps(self) -> dict[str, cache.Arrays]:
        """By split."""
        plan, data = self._plan, self._data
        if not plan.trains_on_features:
            return {split: self.pixels(split) for split in ("train", "val")}
        size, arrays = (plan.config.data.image_size,) * 2, {}
        for split, inputs in FeatureCache(plan, plan.pretrained).of_splits(data).items():
            labelled = data.labelled(data.array_samples(split), plan.task.classes)
            targets = data.target.training_array(labelled, size, [size] * len(inputs))
            arrays[split] = {"inputs": inputs, "targets": targets}
        return arrays

    def pixels(self, split: str) -> cache.Arrays:
        """`images` and `targets`, with `extents` for augmenting, and any `input_masks`."""
        plan, data = self._plan, self._data
        labelled = data.labelled(data.array_samples(split), plan.task.classes)
        photos, is_augmented = labelled.photos, split == "train" and plan.augmenter.is_enabled
        # Training comes first, so that a disk too small for all is found before any decoding.
        room = plan.decoded_bytes if split == "train" else 0
        if is_augmented and plan.canvas:
            arrays = cache.whole_photos(photos, plan.canvas, room)
        else:
            arrays = cache.centre_views(photos, plan.augmenter.preprocessing, room)
        shape = arrays["images"].shape[1:3]
        extents = arrays.get("extents", np.full((len(photos), 2), shape, np.int32))
        sizes = list(map(tuple, extents.tolist()))
        if is_augmented:
            arrays["extents"] = extents
        if plan.initial.segmenter:
            arrays["input_masks"] = self._input_masks(photos, shape, sizes)
        return arrays | {"targets": data.target.training_array(labelled, shape, sizes)}

    def _input_masks(
        self, photos: Sequence[Photo], shape: tuple[int, ...], sizes: Sequence[tuple[int, int]]
    ) -> np.ndarray:
        """The segmenter's masks: uint8 [N, H, W]."""

        def fill(masks: np.ndarray) -> None:
            outputs = self._segmenter.outputs([photo.path for photo in photos])
            for row, (photo, size, found) in enumerate(zip(photos, sizes, outputs, strict=True)):
                if isinstance(found, UserError):
                    raise UserError(f"Cannot segment {photo.path}: {found}")
                masks[row, : size[0], : size[1]] = self._segmenter.mask(found.output, size)

        key = self._plan.initial.segmenter_record, sizes
        return cache.array(photos, shape, np.uint8, key, fill)

    @functools.cached_property
    def _segmenter(self) -> Inference:
        plan = self._plan
        assert plan.initial.segmenter
        return Inference(plan.initial.segmenter, Devices.first_local(), plan.platform)
