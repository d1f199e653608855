"""Runs trained weights over photos. Test scores, `evaluate` and `predict` all come through here."""

import contextlib
import functools
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from plantjax import console, step
from plantjax.activation_maps import ActivationMap
from plantjax.data import decode
from plantjax.data.photos import THREADS
from plantjax.data.prefetch import prefetched
from plantjax.devices import Devices
from plantjax.models.kernels import Kernels
from plantjax.models.staged import Features
from plantjax.preprocessing import VIEWS
from plantjax.restored import Restored
from plantjax.run_folder import RunFolder

_VIEWS_PER_DEVICE = 40  # Whole photos at any number of views, so one program serves them all.
_PIXELS_PER_DEVICE = 20 * 224**2
_BULK_BATCHES = 16  # From here on, preparing the weights saves more than its own compiling costs.
_DENSE_COST = 8  # A model with an output per pixel has about that many times the activations.

Problems = dict[int, decode.UnreadablePhoto]  # By position in the batch.


class Answer(NamedTuple):
    output: np.ndarray  # Over all the photo's views.
    activations: ActivationMap | None = None
    segmented: np.ndarray | None = None  # The output of the run's segmenter.


Answers = Iterator[Answer | decode.UnreadablePhoto]


class Inference:
    def __init__(
        self, folder: RunFolder, devices: Devices, kernels: Kernels, epoch: int = 0
    ) -> None:
        """`epoch` is for a run that has not yet recorded its best."""
        self.model = model = Restored(folder, kernels, epoch)
        self.task, self.has_maps = model.task, model.network.has_top
        self.segmenter = (
            Inference(folder.segmenter(), devices, kernels) if model.manifest.segmenter else None
        )
        self._preprocessing, self._devices = model.preprocessing, devices
        # A run's own scoring pads its batches, so that val and test share one program.
        self._fills_batches = bool(epoch)
        model.weights = self._weights = devices.replicate(model.weights)  # Frees the host's copy.
        self._forward, self._prepare = (
            {
                kind: step.jit(
                    functools.partial(function, views=kind), model.network, devices, donate=False
                )
                for kind in VIEWS
            }
            for function in (model.outputs, model.prepared)
        )
        self._grad_cam = step.jit(model.network.grad_cam, model.network, devices, donate=False)

    def answers(
        self, photos: Sequence[decode.Source], split: str = "test", *, with_maps: bool = False
    ) -> Answers:
        """For each photo, in order. The val split is seen as it was during training."""
        if not len(photos):
            return
        kind = "centre" if split == "val" else self.model.manifest.config.data.test_views
        batch_size = self._batch_size(len(photos), len(VIEWS[kind]))
        starts = range(0, len(photos), batch_size)

        is_bulk = len(starts) >= _BULK_BATCHES and self.model.gains_by_preparing
        prepared: list[jax.Array] | None = None if is_bulk else []

        def load(start: int) -> tuple[np.ndarray, Problems]:
            return self._load(photos[start : start + batch_size], batch_size, kind)

        with (
            prefetched(load, starts, THREADS) as batches,
            console.progress(split, len(photos)) as bar,
            contextlib.closing(self._segmented(photos)) as segmented,
        ):
            for start, (images, problems) in zip(starts, batches, strict=True):
                masks = list(itertools.islice(segmented, batch_size))
                batch = self._batch(images, masks, kind)
                if prepared is None:
                    prepared = jax.block_until_ready(self._prepare[kind](self._weights, *batch))
                outputs, features = self._forward[kind](self._weights, *batch, prepared)
                answers = self._answers(np.array(outputs), features if with_maps else None, kind)
                for i, answer in enumerate(answers[: len(photos) - start]):
                    yield problems.get(i) or answer._replace(segmented=masks[i])
                    bar.advance()

    def _batch_size(self, photos: int, views: int) -> int:
        pixels = self._preprocessing.image_size**2 * (_DENSE_COST if self.task.per_pixel else 1)
        fitting = max(min(_VIEWS_PER_DEVICE, _PIXELS_PER_DEVICE // pixels) // views, 1)
        # A power of two, so that calls with any number of photos share a few programs.
        needed = 2 ** math.ceil(math.log2(math.ceil(photos / self._devices.count)))
        return self._devices.count * (fitting if self._fills_batches else min(fitting, needed))

    def _segmented(
        self, photos: Sequence[decode.Source]
    ) -> Generator[np.ndarray | None, None, None]:
        answers = self.segmenter.answers(photos) if self.segmenter else itertools.repeat(None)
        for answer in answers:
            yield answer.output if isinstance(answer, Answer) else None

    def _batch(self, images: np.ndarray, masks: Sequence[np.ndarray | None], kind: str) -> Any:
        """Images and any priors on the devices, with a row for each view."""
        arrays = images, self._priors(masks, images, kind)
        batch = self._devices.shard(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), arrays))
        # With inputs pending, XLA would run on another thread, whose buffers are mapped afresh.
        return jax.block_until_ready(batch)

    def _answers(self, merged: np.ndarray, features: Features | None, kind: str) -> list[Answer]:
        """With maps, if there are `features`."""
        if features is None:
            return list(map(Answer, merged))
        evidence = np.repeat(list(map(self.task.evidence, merged)), len(VIEWS[kind]), axis=0)
        maps = self._grad_cam(self._weights, features, self._devices.replicate(evidence))
        return [
            Answer(output, ActivationMap(cells, kind, self._preprocessing, self.model.network.grid))
            for output, cells in zip(merged, np.split(np.asarray(maps), len(merged)), strict=True)
        ]

    def _priors(
        self, masks: Sequence[np.ndarray | None], images: np.ndarray, kind: str
    ) -> np.ndarray | None:
        """The segmenter's masks for this process's `images`: uint8 [B, V, S, S]."""
        if not self.segmenter:
            return None
        size = self._preprocessing.image_size
        priors = np.zeros(images.shape[:-1], np.uint8)
        own = self._devices.own_rows(len(images) * self._devices.processes)
        for row, output in enumerate(masks[own]):
            if output is not None:
                mask = self.segmenter.task.at_size(output, (size, size))
                priors[row] = [view.flipped(mask) for view in VIEWS[kind]]
        return priors

    def _load(
        self, photos: Sequence[decode.Source], batch_size: int, kind: str
    ) -> tuple[np.ndarray, Problems]:
        """This process's rows, uint8 [B, V, S, S, 3], black where there is no photo."""
        own = range(batch_size)[self._devices.own_rows(batch_size)]
        size = self._preprocessing.image_size
        images = np.zeros((len(own), len(VIEWS[kind]), size, size, 3), np.uint8)
        problems = {}
        for row, i in enumerate(range(own.start, min(own.stop, len(photos)))):
            try:
                photo = decode.read(
                    photos[i], self._preprocessing.scale, self._preprocessing.reading
                )
                images[row] = self._preprocessing.views(photo, kind)
            except decode.UnreadablePhoto as error:
                problems[i] = error
        return images, problems
