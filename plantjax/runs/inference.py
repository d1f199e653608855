"""Batched inference. Test scores, `evaluate` and `predict` all go through this module."""

import contextlib
import functools
import itertools
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import grain
import jax
import numpy as np

from plantjax.augment.preprocessing import VIEWS
from plantjax.core import console, parallel
from plantjax.core.devices import Devices
from plantjax.core.hardware import Platform
from plantjax.data.images import decode
from plantjax.data.images.decode import UnreadablePhoto
from plantjax.models import kernels
from plantjax.models.staged import Features
from plantjax.runs.explain.activation_maps import ActivationMap
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest
from plantjax.runs.restored_model import RestoredModel
from plantjax.tasks.capabilities import Explainable, Segmenter

_MIN_BATCHES_TO_PRECOMPUTE = 16  # With fewer, the extra compilation costs more than it saves.
_PHOTOS_PER_CHUNK = 20  # For one thread. Grain's cost for each element rivals a small photo's.
_DENSE_COST = 8  # A model with per-pixel outputs has about this many times the activations.

Size = tuple[int, int]  # A photo's height and width.


class ModelOutput(NamedTuple):
    """The model's raw output for one photo."""

    output: np.ndarray  # Merged over the test-time views.
    size: Size = (0, 0)  # Known only to the process that has decoded the photo.
    activations: ActivationMap | None = None
    segmenter_output: np.ndarray | None = None


ModelOutputs = Iterator[ModelOutput | UnreadablePhoto]


class _Decoded(NamedTuple):
    views: np.ndarray  # uint8 [V, S, S, 3]. Padding and unreadable photos are black.
    size: Size = (0, 0)
    error: UnreadablePhoto | None = None


class _Batching(NamedTuple):
    size: int  # Views in one batch, over all devices.
    batches: int


class Inference:
    def __init__(
        self,
        folder: RunFolder,
        devices: Devices,
        platform: Platform,
        manifest: Manifest | None = None,
        epoch: int = 0,
    ) -> None:
        """Pass `manifest` and the best `epoch` for a run that has not yet written its result."""
        manifest = manifest or folder.read_manifest()
        self._platform, operations = platform, kernels.for_platform(platform)
        self.model = model = RestoredModel(folder, manifest, operations, epoch)
        self.task, self._preprocessing, self._devices = model.task, model.preprocessing, devices
        self.has_maps = model.network.has_separate_head and isinstance(self.task, Explainable)
        size = self._preprocessing.image_size
        self.is_dense = math.prod(self.task.output_shape(size)) >= size**2
        self.segmenter = (
            Inference(folder.segmenter(), devices, platform) if manifest.segmenter else None
        )
        model.weights = self._weights = devices.replicate(model.weights)  # Frees the host's copy.
        jit = functools.partial(devices.jit, options=operations.compiler_options)
        # Views are merged apart from the model, so that one program serves all kinds of views.
        self._forward, self._precompute = jit(model.outputs), jit(model.winograd_filters)
        self._merge = {v: jit(functools.partial(model.merged, views=v)) for v in VIEWS}
        self._filters: dict[int, list[jax.Array]] = {}  # By the number of views in a batch.
        self._shared: _Batching | None = None
        self._grad_cam = jit(model.network.grad_cam)

    def share_program(self, photos_by_split: Mapping[str, int]) -> None:
        """Chooses one batch shape for these jobs and any later ones, so that they compile once."""
        counts = [n * len(VIEWS[self._views(split)]) for split, n in photos_by_split.items()]
        size = self._batching(max(counts), len(VIEWS[self._views("test")])).size
        self._shared = _Batching(size, sum(math.ceil(count / size) for count in counts))

    def outputs(
        self, photos: Sequence[decode.Source], split: str = "test", *, with_maps: bool = False
    ) -> ModelOutputs:
        """Yields an output or an error for each photo, in order.

        The val split gets only the centre view, as it did during training.
        """
        if not len(photos):
            return
        views = self._views(split)
        per_photo = len(VIEWS[views])
        batching = self._shared or self._batching(len(photos) * per_photo, per_photo)
        batch_size = batching.size // per_photo
        starts = range(0, len(photos), batch_size)
        with (
            self._decoded(photos, batch_size, views) as batches,
            console.progress(split, len(photos)) as bar,
            contextlib.closing(self._segmenter_outputs(photos)) as segmenter_outputs,
        ):
            for start, decoded in zip(starts, batches, strict=True):
                images = np.stack([photo.views for photo in decoded.values()])
                segmented = list(itertools.islice(segmenter_outputs, batch_size))
                batch = self._shard(images, self._input_masks(segmented, images, views))
                filters = self._filters_for(batching, batch)
                by_view, features = self._forward(self._weights, *batch, filters)
                merged = np.array(self._merge[views](by_view) if per_photo > 1 else by_view)
                maps = self._activation_maps(merged, features, views) if with_maps else {}
                for i, output in enumerate(merged[: len(photos) - start]):
                    _, size, error = decoded.get(i, (None, (0, 0), None))
                    yield error or ModelOutput(output, size, maps.get(i), segmented[i])
                    bar.advance()

    def mask(self, output: np.ndarray, size: Size) -> np.ndarray:
        """Converts a segmenter's output to class indices: uint8 [H, W]."""
        assert isinstance(self.task, Segmenter)
        return self.task.mask(output, size)

    def _views(self, split: str) -> str:
        return "centre" if split == "val" else self.model.manifest.config.data.test_views

    def _batching(self, num_views: int, per_photo: int) -> _Batching:
        """How to batch that many views, so that each device gets whole photos."""
        pixels = self._preprocessing.image_size**2 * (_DENSE_COST if self.is_dense else 1)
        most = min(self._platform.inference_views, self._platform.inference_pixels // pixels)
        unit = per_photo * self._devices.count
        # Rounding up to a power of two limits the number of batch shapes to compile.
        needed = 2 ** math.ceil(math.log2(math.ceil(num_views / unit)))
        size = unit * min(max(most // per_photo, 1), needed)
        return _Batching(size, math.ceil(num_views / size))

    def _filters_for(self, batching: _Batching, batch: Any) -> list[jax.Array]:
        """The precomputed Winograd filters, or none where they would not repay their cost."""
        if batching.batches < _MIN_BATCHES_TO_PRECOMPUTE or not self.model.can_precompute_filters:
            return []
        if batching.size not in self._filters:  # They are large, so only the last set is kept.
            filters = jax.block_until_ready(self._precompute(self._weights, *batch))
            self._filters = {batching.size: filters}
        return self._filters[batching.size]

    @contextlib.contextmanager
    def _decoded(
        self, photos: Sequence[decode.Source], batch_size: int, views: str
    ) -> Iterator[Iterator[dict[int, _Decoded]]]:
        """Yields this process's rows of each batch, keyed by position in the batch.

        Threads take a few photos at a time, so that even one large batch is decoded on every core.
        """
        rows = range(batch_size)[self._devices.local_rows(batch_size)]
        positions = [start + row for start in range(0, len(photos), batch_size) for row in rows]
        chunks = list(itertools.batched(positions, min(len(rows), _PHOTOS_PER_CHUNK)))
        pipeline = grain.MapDataset.source(chunks).map(
            lambda chunk: [self._decode(photos, position, views) for position in chunk]
        )
        ahead = math.ceil(len(rows) / _PHOTOS_PER_CHUNK)
        with parallel.prefetched(pipeline, parallel.THREADS, ahead) as decoded:
            batches = itertools.batched(itertools.chain.from_iterable(decoded), len(rows))
            yield (dict(zip(rows, batch, strict=True)) for batch in batches)

    def _decode(self, photos: Sequence[decode.Source], position: int, views: str) -> _Decoded:
        preprocessing, side = self._preprocessing, self._preprocessing.image_size
        blank = _Decoded(np.zeros((len(VIEWS[views]), side, side, 3), np.uint8))
        if position >= len(photos):
            return blank
        try:
            photo, size = decode.read_with_size(
                photos[position], preprocessing.scale, preprocessing.reading
            )
            return _Decoded(preprocessing.views(photo, views), size)
        except UnreadablePhoto as error:
            return blank._replace(error=error)

    def _segmenter_outputs(
        self, photos: Sequence[decode.Source]
    ) -> Generator[np.ndarray | None, None, None]:
        results = self.segmenter.outputs(photos) if self.segmenter else itertools.repeat(None)
        for result in results:
            yield result.output if isinstance(result, ModelOutput) else None

    def _input_masks(
        self, segmented: Sequence[np.ndarray | None], images: np.ndarray, views: str
    ) -> np.ndarray | None:
        """Returns the segmenter's masks for this process's `images`: uint8 [B, V, S, S]."""
        if not self.segmenter:
            return None
        size = self._preprocessing.image_size
        input_masks = np.zeros(images.shape[:-1], np.uint8)
        local_rows = self._devices.local_rows(len(images) * self._devices.processes)
        for row, output in enumerate(segmented[local_rows]):
            if output is not None:
                mask = self.segmenter.mask(output, (size, size))
                input_masks[row] = [view.flipped(mask) for view in VIEWS[views]]
        return input_masks

    def _shard(self, *arrays: np.ndarray | None) -> Any:
        """Shards `arrays` over the devices, with a row per view: [B, V, ...] -> [B * V, ...]."""
        batch = self._devices.shard(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), arrays))
        # If inputs were pending, XLA would run on another thread and have to map new buffers.
        return jax.block_until_ready(batch)

    def _activation_maps(
        self, outputs: np.ndarray, features: Features, views: str
    ) -> dict[int, ActivationMap]:
        """Computes the Grad-CAM maps, keyed by position in the batch."""
        assert isinstance(self.task, Explainable)
        weights = np.repeat(list(map(self.task.explained_outputs, outputs)), len(VIEWS[views]), 0)
        maps = self._grad_cam(self._weights, features, self._devices.replicate(weights))
        return {
            i: ActivationMap(cells, views, self._preprocessing, self.model.network.grid)
            for i, cells in enumerate(np.split(np.asarray(maps), len(outputs)))
        }
