"""Runs trained weights over photos. Test scores, `evaluate` and `predict` all come through here."""

import contextlib
import functools
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import grain
import jax
import numpy as np

from plantjax.augment.preprocessing import VIEWS
from plantjax.core import console, parallel
from plantjax.core.devices import Devices
from plantjax.data.images import decode
from plantjax.data.images.decode import UnreadablePhoto
from plantjax.models.kernels import Kernels
from plantjax.models.staged import Features
from plantjax.runs.explain.activation_maps import ActivationMap
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest
from plantjax.runs.restored_model import RestoredModel
from plantjax.tasks.capabilities import Explainable, Segmenter

_VIEWS_PER_DEVICE = 40  # Whole photos at any number of views, so one program serves them all.
_PIXELS_PER_DEVICE = 20 * 224**2
_BULK_BATCHES = 16  # From here on, preparing the weights saves more than its own compiling costs.
_DENSE_COST = 8  # A model with an output per pixel has about that many times the activations.

Size = tuple[int, int]  # A photo's height and width.


class ModelOutput(NamedTuple):
    """For one photo."""

    output: np.ndarray  # Merged over its views.
    size: Size = (0, 0)  # Known only to the process that has decoded the photo.
    activations: ActivationMap | None = None
    segmenter_output: np.ndarray | None = None


ModelOutputs = Iterator[ModelOutput | UnreadablePhoto]


class _Decoded(NamedTuple):
    """This process's rows of a batch."""

    images: np.ndarray  # uint8 [B, V, S, S, 3], and black where there is no photo.
    sizes: dict[int, Size]  # These two are by position in the whole batch.
    errors: dict[int, UnreadablePhoto]


class Inference:
    def __init__(
        self,
        folder: RunFolder,
        devices: Devices,
        kernels: Kernels,
        manifest: Manifest | None = None,
        epoch: int = 0,
    ) -> None:
        """A run that is still training gives its `manifest` and its best `epoch`."""
        manifest = manifest or folder.read_manifest()
        self.model = model = RestoredModel(folder, manifest, kernels, epoch)
        self.task, self._preprocessing, self._devices = model.task, model.preprocessing, devices
        self.has_maps = model.network.has_top and isinstance(self.task, Explainable)
        size = self._preprocessing.image_size
        self.is_dense = math.prod(self.task.output_shape(size)) >= size**2
        self.segmenter = (
            Inference(folder.segmenter(), devices, kernels) if manifest.segmenter else None
        )
        # A run's own scoring pads its batches, so that val and test share one program.
        self._fills_batches = bool(epoch)
        model.weights = self._weights = devices.replicate(model.weights)  # Frees the host's copy.
        jit = functools.partial(devices.jit, options=kernels.compiler_options)
        self._forward = {v: jit(functools.partial(model.outputs, views=v)) for v in VIEWS}
        self._prepare = {v: jit(functools.partial(model.prepared, views=v)) for v in VIEWS}
        self._grad_cam = jit(model.network.grad_cam)

    def outputs(
        self, photos: Sequence[decode.Source], split: str = "test", *, with_maps: bool = False
    ) -> ModelOutputs:
        """For each photo, in order. The val split is seen as it was during training."""
        if not len(photos):
            return
        views = "centre" if split == "val" else self.model.manifest.config.data.test_views
        batch_size = self._batch_size(len(photos), len(VIEWS[views]))
        starts = range(0, len(photos), batch_size)
        pipeline = (
            grain.MapDataset.source(starts)
            .map(lambda start: photos[start : start + batch_size])
            .map(lambda batch: self._decode(batch, batch_size, views))
        )
        is_bulk = len(starts) >= _BULK_BATCHES and self.model.can_precompute_kernels
        prepared: list[jax.Array] | None = None if is_bulk else []
        with (
            parallel.prefetched(pipeline, parallel.THREADS) as batches,
            console.progress(split, len(photos)) as bar,
            contextlib.closing(self._segmenter_outputs(photos)) as segmenter_outputs,
        ):
            for start, (images, sizes, errors) in zip(starts, batches, strict=True):
                segmented = list(itertools.islice(segmenter_outputs, batch_size))
                batch = self._on_devices(images, self._priors(segmented, images, views))
                if prepared is None:
                    prepared = jax.block_until_ready(self._prepare[views](self._weights, *batch))
                merged, features = self._forward[views](self._weights, *batch, prepared)
                merged = np.array(merged)
                maps = self._maps(merged, features, views) if with_maps else {}
                for i, output in enumerate(merged[: len(photos) - start]):
                    size = sizes.get(i, (0, 0))
                    yield errors.get(i) or ModelOutput(output, size, maps.get(i), segmented[i])
                    bar.advance()

    def mask(self, output: np.ndarray, size: Size) -> np.ndarray:
        """From an output of a segmenter's run: class numbers, uint8 [H, W]."""
        assert isinstance(self.task, Segmenter)
        return self.task.mask(output, size)

    def _batch_size(self, photos: int, views: int) -> int:
        pixels = self._preprocessing.image_size**2 * (_DENSE_COST if self.is_dense else 1)
        fitting = max(min(_VIEWS_PER_DEVICE, _PIXELS_PER_DEVICE // pixels) // views, 1)
        # A power of two, so that calls with any number of photos share a few programs.
        needed = 2 ** math.ceil(math.log2(math.ceil(photos / self._devices.count)))
        return self._devices.count * (fitting if self._fills_batches else min(fitting, needed))

    def _decode(self, photos: Sequence[decode.Source], batch_size: int, views: str) -> _Decoded:
        rows, preprocessing = self._devices.own_rows(batch_size), self._preprocessing
        side = preprocessing.image_size
        images = np.zeros((rows.stop - rows.start, len(VIEWS[views]), side, side, 3), np.uint8)
        sizes, errors = {}, {}
        for row, i in enumerate(range(rows.start, min(rows.stop, len(photos)))):
            try:
                photo, sizes[i] = decode.read_with_size(
                    photos[i], preprocessing.scale, preprocessing.reading
                )
                images[row] = preprocessing.views(photo, views)
            except UnreadablePhoto as error:
                errors[i] = error
        return _Decoded(images, sizes, errors)

    def _segmenter_outputs(
        self, photos: Sequence[decode.Source]
    ) -> Generator[np.ndarray | None, None, None]:
        found = self.segmenter.outputs(photos) if self.segmenter else itertools.repeat(None)
        for one in found:
            yield one.output if isinstance(one, ModelOutput) else None

    def _priors(
        self, segmented: Sequence[np.ndarray | None], images: np.ndarray, views: str
    ) -> np.ndarray | None:
        """The segmenter's masks for this process's `images`: uint8 [B, V, S, S]."""
        if not self.segmenter:
            return None
        size = self._preprocessing.image_size
        priors = np.zeros(images.shape[:-1], np.uint8)
        own_rows = self._devices.own_rows(len(images) * self._devices.processes)
        for row, output in enumerate(segmented[own_rows]):
            if output is not None:
                mask = self.segmenter.mask(output, (size, size))
                priors[row] = [view.flipped(mask) for view in VIEWS[views]]
        return priors

    def _on_devices(self, *arrays: np.ndarray | None) -> Any:
        """With a row for each view: [B, V, ...] -> [B V, ...]."""
        batch = self._devices.shard(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), arrays))
        # With inputs pending, XLA would run on another thread, whose buffers are mapped afresh.
        return jax.block_until_ready(batch)

    def _maps(
        self, outputs: np.ndarray, features: Features, views: str
    ) -> dict[int, ActivationMap]:
        """By position in the batch."""
        assert isinstance(self.task, Explainable)
        weights = np.repeat(list(map(self.task.explained_outputs, outputs)), len(VIEWS[views]), 0)
        maps = self._grad_cam(self._weights, features, self._devices.replicate(weights))
        return {
            i: ActivationMap(cells, views, self._preprocessing, self.model.network.grid)
            for i, cells in enumerate(np.split(np.asarray(maps), len(outputs)))
        }
