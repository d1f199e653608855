"""A run's network with its best weights, which maps a photo's views to one output."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from plantjax import models
from plantjax.augment.preprocessing import VIEWS, append_mask_channel
from plantjax.config import build
from plantjax.core.errors import UserError
from plantjax.models.kernels import CPU_KERNELS, Kernels, with_filter_hook
from plantjax.models.network import Network, Weights
from plantjax.models.staged import Features
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest
from plantjax.tasks.capabilities import Calibrated

_SIGNATURE_LENGTH = 16


class RestoredModel:
    """Always computes in float32, so that a run predicts the same on any hardware."""

    def __init__(
        self, folder: RunFolder, manifest: Manifest, kernels: Kernels, epoch: int = 0
    ) -> None:
        """Pass `epoch` for a run that has not yet recorded its best epoch."""
        self.manifest = manifest
        outcome = {"best_epoch": epoch} if epoch else folder.read_outcome()
        name = manifest.config.model.name
        stored = np.array(outcome.get("model_signature", ()))
        if name not in models.MODELS or (stored.size and not models.is_custom(name)):
            raise UserError(
                f"{folder.name} was trained with your own model {name!r}. A run folder holds no "
                "code, so pass the config file that defines it: --config FILE, or in Python "
                "plantjax.load(run, FILE)."
            )
        if not epoch and not stored.size and name in models.SHIPPED and models.is_custom(name):
            raise UserError(
                f"{folder.name} was trained with plantjax's {name}, but your config has put "
                "its own model under that name. Give yours another name."
            )
        self.task = manifest.build_task()
        if isinstance(self.task, Calibrated):
            self.task.temperature = outcome.get("temperature", 1.0)
        self.preprocessing = manifest.preprocessing
        self.network = build.network(manifest.config, self.task, jnp.float32, kernels)
        self.weights: Weights = checkpoints.read_best(
            folder.checkpoints, outcome["best_epoch"], self.network.shapes
        )
        if stored.size and not _signatures_match(stored, np.array(self.signature())):
            raise UserError(
                f"The model {name!r} computes something else than when {folder.name} was trained. "
                "Pass its config file as it was then."
            )

    def with_kernels(self, kernels: Kernels) -> Self:
        restored = copy.copy(self)
        restored.network = self.network.with_kernels(kernels)
        return restored

    @property
    def can_precompute_filters(self) -> bool:
        """False for a custom model: it may call layers in a traced loop, which hides them."""
        is_custom = models.is_custom(self.manifest.config.model.name)
        return self.network.kernels.convolve is CPU_KERNELS.convolve and not is_custom

    def winograd_filters(
        self, weights: Weights, images: jax.Array, input_masks: jax.Array | None
    ) -> list[jax.Array]:
        """Precomputes the transformed convolution kernels for batches of this shape.

        Passing them to `outputs` saves transforming the weights again for every batch.
        """
        kernels: list[jax.Array] = []

        def capture(transformed: jax.Array) -> jax.Array:
            kernels.append(transformed)
            return transformed

        network = self.network.with_kernels(with_filter_hook(capture))
        self._outputs(network, weights, images, input_masks)
        return kernels

    def outputs(
        self,
        weights: Weights,
        images: jax.Array,
        input_masks: jax.Array | None,
        filters: Sequence[jax.Array] = (),
    ) -> tuple[jax.Array, Features | None]:
        """Returns each view's output, float32 [N, ...], and its features.

        `images` are uint8 [N, S, S, 3], and `input_masks` are a segmenter's [N, S, S].
        """
        network, remaining = self.network, iter(filters)
        if filters:
            network = network.with_kernels(with_filter_hook(lambda _: next(remaining)))
        return self._outputs(network, weights, images, input_masks)

    def _outputs(
        self, network: Network, weights: Weights, images: jax.Array, input_masks: jax.Array | None
    ) -> tuple[jax.Array, Features | None]:
        inputs = append_mask_channel(self.preprocessing.normalise(images), input_masks)
        if not network.has_separate_head:
            return network.infer(weights, inputs), None
        features = network.features(weights, inputs)
        return network.top().infer(weights, features), features

    def merged(self, outputs: jax.Array, views: str) -> jax.Array:
        """Merges the outputs for each photo's views: [B * V, ...] -> [B, ...]."""
        if len(VIEWS[views]) == 1:
            return outputs
        outputs = outputs.reshape(-1, len(VIEWS[views]), *outputs.shape[1:])
        return self.task.merge_views(outputs, VIEWS[views])

    def signature(self) -> list[float]:
        """Fingerprints a custom model by random projections of its output for a fixed input.

        Its code could change and still fit the weights, which would silently give wrong
        predictions. A built-in model has an empty signature.
        """
        if not models.is_custom(self.manifest.config.model.name):
            return []
        shape = self.network.input_spec().shape
        inputs = _pseudo_noise(math.prod(shape)).reshape(shape).astype(np.float32)
        options = dict(self.network.kernels.compiler_options)
        weights = jax.device_get(self.weights)  # The other processes may have exited already.
        with jax.default_matmul_precision("highest"):
            outputs = jax.jit(self.network.infer, compiler_options=options)(weights, inputs)
        flat = np.nan_to_num(np.ravel(outputs))
        directions = (_pseudo_noise(len(flat), phase) for phase in range(_SIGNATURE_LENGTH))
        return [float(direction @ flat) / math.sqrt(len(flat)) for direction in directions]


def _pseudo_noise(size: int, phase: int = 0) -> np.ndarray:
    """Returns noise-like values that, unlike random numbers, no NumPy version changes."""
    return np.sin(np.arange(1, size + 1) ** 1.5 * (1 + phase))


def _signatures_match(stored: np.ndarray, current: np.ndarray) -> bool:
    tolerance = 1e-2 * max(np.abs(stored).max(), 1)
    return stored.shape == current.shape and bool(np.abs(stored - current).max() <= tolerance)
