"""A frozen backbone's features for unaugmented photos, computed once and kept in the cache."""

import functools
import math
from collections.abc import Sequence

import grain
import jax
import numpy as np

from plantjax.core import console, parallel
from plantjax.data.dataset import Dataset
from plantjax.data.images import cache
from plantjax.data.images.photos import Photo
from plantjax.training import initial_weights
from plantjax.training.batch_order import InOrder
from plantjax.training.plan import Plan


class FeatureCache:
    def __init__(self, plan: Plan, weights: initial_weights.Arrays) -> None:
        self._preprocessing, network = plan.augmenter.preprocessing, plan.network
        size = self._preprocessing.image_size
        self._batch_size = max(round(plan.platform.feature_batch_size * (224 / size) ** 2), 1)

        def backbone(arrays: initial_weights.Arrays, images: jax.Array) -> jax.Array:
            inputs = self._preprocessing.normalise(images)
            return network.pooled_features(network.shapes.replaced(arrays), inputs)

        arrays = {
            name: a for name, a in weights.items() if not name.startswith(initial_weights.HEAD)
        }
        # On one device of each process, so that processes need not wait for each other.
        self._device = jax.local_devices()[0]
        self._arrays = jax.device_put(arrays, self._device)
        images = jax.ShapeDtypeStruct((self._batch_size, size, size, 3), np.uint8)
        self._program = jax.jit(
            backbone, compiler_options=dict(network.kernels.compiler_options)
        ).lower(self._arrays, images)
        self._cache_key = initial_weights.digest(arrays), self._program.as_text(), plan.devices.kind

    @functools.cached_property
    def _compiled(self) -> jax.stages.Compiled:
        return self._program.compile()

    def of_splits(self, data: Dataset) -> dict[str, np.ndarray]:
        """The head's inputs for the rows of train and val, each float32 [N, ...]."""
        photos = {split: data.photos_of(data.array_samples(split)) for split in ("train", "val")}
        row, view_bytes = self._program.out_info, 3 * self._preprocessing.image_size**2
        row_bytes = view_bytes + math.prod(row.shape[1:]) * row.dtype.itemsize
        # Training comes first, so that a disk too small for all is found before any decoding.
        room = row_bytes * sum(map(len, photos.values()))
        return {"train": self.of(photos["train"], room), "val": self.of(photos["val"])}

    def of(self, photos: Sequence[Photo], room: int = 0) -> np.ndarray:
        """float32 [N, ...]. If they are not cached, the disk must have `room` bytes free."""

        def fill(features: np.ndarray) -> None:
            images = cache.centre_views(photos, self._preprocessing)["images"]
            order = InOrder(len(photos), self._batch_size)
            pipeline = grain.MapDataset.range(order.steps).map(
                # If inputs were pending, XLA's CPU backend would have to map new buffers.
                lambda step: jax.device_put(
                    images[order(step)["rows"]], self._device
                ).block_until_ready()
            )
            with (
                parallel.prefetched(pipeline, threads=1) as batches,
                console.progress("features", len(photos)) as bar,
            ):
                for step, batch in enumerate(batches):
                    rows = features[step * len(batch) : (step + 1) * len(batch)]
                    rows[:] = np.asarray(self._compiled(self._arrays, batch))[: len(rows)]
                    bar.advance(len(rows))

        row, settings = self._program.out_info, (self._cache_key, self._preprocessing)
        return cache.array(photos, row.shape[1:], row.dtype, settings, fill, room)
