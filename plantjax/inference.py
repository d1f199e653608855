"""Runs trained weights over photos. Test scores, `evaluate` and `predict` all come through here."""

import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from plantjax import checkpoints, console, step
from plantjax.data import decode
from plantjax.data.photos import THREADS
from plantjax.data.prefetch import prefetched
from plantjax.devices import Devices
from plantjax.errors import UserError
from plantjax.models import MODELS
from plantjax.models.kernels import Kernels
from plantjax.models.network import Network, Weights
from plantjax.preprocessing import VIEWS
from plantjax.run_folder import Manifest, RunFolder
from plantjax.tasks import TASKS

_VIEWS_PER_DEVICE = 40  # Whole photos at any number of views, so one program serves them all.

Problems = dict[int, decode.UnreadablePhoto]  # By position in the batch.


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
        network = Network(
            config.model.name,
            outputs=self.task.outputs,
            image_size=config.data.image_size,
            dtype=jnp.float32,
            kernels=kernels,
        )

        def forward(weights: Weights, images: jax.Array) -> jax.Array:
            return network.infer(weights, self._preprocessing.normalise(images))

        self._weights = devices.replicate(
            checkpoints.read_best(folder.checkpoints, epoch, network.shapes)
        )
        self._forward = step.jit(forward, network, devices, donate=False)

    def outputs(
        self, photos: Sequence[decode.Source], split: str = "test"
    ) -> Iterator[np.ndarray | decode.UnreadablePhoto]:
        """Each photo's output, in order. The val split is seen as it was during training."""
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
                outputs = np.asarray(self._forward(self._weights, images))
                outputs = outputs.reshape(batch_size, views, *outputs.shape[1:])
                for i in range(min(batch_size, len(photos) - start)):
                    yield problems.get(i) or self.task.merge_views(outputs[i])
                    bar.advance()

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
                photo = decode.with_short_side(photos[i], self._preprocessing.short_side)
                images[row] = self._preprocessing.views(photo, kind)
            except decode.UnreadablePhoto as error:
                problems[i] = error
        return self._devices.shard(images.reshape(-1, size, size, 3)), problems
