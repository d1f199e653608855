"""Runs trained weights over photos. Test scores, `evaluate` and `predict` all come through here."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plantjax import architecture, checkpoints, console, step
from plantjax.activation_maps import ActivationMap
from plantjax.data import decode
from plantjax.data.photos import THREADS
from plantjax.data.prefetch import prefetched
from plantjax.devices import Devices
from plantjax.errors import UserError
from plantjax.models import MODELS
from plantjax.models.kernels import Kernels
from plantjax.models.network import Weights
from plantjax.preprocessing import VIEWS
from plantjax.run_folder import Manifest, RunFolder
from plantjax.tasks import TASKS

_VIEWS_PER_DEVICE = 40  # Whole photos at any number of views, so one program serves them all.

Problems = dict[int, decode.UnreadablePhoto]  # By position in the batch.


class Answer(NamedTuple):
    output: np.ndarray  # Over all the photo's views.
    activations: ActivationMap | None


class Inference:
    """Never computes in bfloat16, so that a run predicts alike wherever it is moved."""

    def __init__(
        self, folder: RunFolder, manifest: Manifest, epoch: int, devices: Devices, kernels: Kernels
    ) -> None:
        config = manifest.config
        if config.model.name not in MODELS:
            raise UserError(
                f"{folder.name} was trained with your own model {config.model.name!r}. A run "
                "folder holds no code, so pass the config file that defines it: --config FILE."
            )
        self.task = TASKS[config.task](manifest.classes)
        self._preprocessing, self._devices = manifest.preprocessing, devices
        self._test_views = config.data.test_views
        self._network = network = architecture.network(config, self.task, jnp.float32, kernels)
        self.has_maps = network.is_staged
        self._weights = devices.replicate(
            checkpoints.read_best(folder.checkpoints, epoch, network.shapes)
        )
        self._forward = step.jit(self._outputs_and_features, network, devices, donate=False)
        self._grad_cam = step.jit(network.grad_cam, network, devices, donate=False)

    def _outputs_and_features(
        self, weights: Weights, images: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        inputs = self._preprocessing.normalise(images)
        if not self.has_maps:
            return self._network.infer(weights, inputs), None
        features = self._network.features(weights, inputs)
        return self._network.top().infer(weights, features), features

    def answers(
        self, photos: Sequence[decode.Source], split: str = "test", *, with_maps: bool = False
    ) -> Iterator[Answer | decode.UnreadablePhoto]:
        """For each photo, in order. The val split is seen as it was during training."""
        if not len(photos):
            return
        kind = "centre" if split == "val" else self._test_views
        views, count = len(VIEWS[kind]), self._devices.count
        batch_size = count * min(_VIEWS_PER_DEVICE // views, math.ceil(len(photos) / count))
        starts = range(0, len(photos), batch_size)

        def load(start: int) -> tuple[jax.Array, Problems]:
            return self._load(photos[start : start + batch_size], batch_size, kind)

        with (
            prefetched(load, starts, THREADS) as batches,
            console.progress(split, len(photos)) as bar,
        ):
            for start, (images, problems) in zip(starts, batches, strict=True):
                answers = self._answer(images, kind, with_maps and self.has_maps)
                for i, answer in enumerate(answers[: len(photos) - start]):
                    yield problems.get(i) or answer
                    bar.advance()

    def _answer(self, images: jax.Array, kind: str, with_maps: bool) -> list[Answer]:
        views = len(VIEWS[kind])
        outputs, features = self._forward(self._weights, images)
        by_photo = np.asarray(outputs).reshape(-1, views, *outputs.shape[1:])
        merged = list(map(self.task.merge_views, by_photo))
        if not with_maps:
            return [Answer(output, None) for output in merged]
        evidence = np.repeat(list(map(self.task.evidence, merged)), views, axis=0)
        maps = self._grad_cam(self._weights, features, self._devices.replicate(evidence))
        return [
            Answer(output, ActivationMap(cells, kind, self._preprocessing, self._network.grid))
            for output, cells in zip(merged, np.split(np.asarray(maps), len(merged)), strict=True)
        ]

    def _load(
        self, photos: Sequence[decode.Source], batch_size: int, kind: str
    ) -> tuple[jax.Array, Problems]:
        """uint8 [B * V, S, S, 3], black where there is no photo."""
        own, size = (
            range(batch_size)[self._devices.own_rows(batch_size)],
            self._preprocessing.image_size,
        )
        images = np.zeros((len(own), len(VIEWS[kind]), size, size, 3), np.uint8)
        problems = {}
        for row, i in enumerate(range(own.start, min(own.stop, len(photos)))):
            try:
                photo = decode.read(photos[i], self._preprocessing.scale)
                images[row] = self._preprocessing.views(photo, kind)
            except decode.UnreadablePhoto as error:
                problems[i] = error
        return self._devices.shard(images.reshape(-1, size, size, 3)), problems
