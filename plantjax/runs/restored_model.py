"""A run's best weights in their network: from a photo's views to its one output."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from plantjax import models
from plantjax.augment.preprocessing import VIEWS, with_priors
from plantjax.config import build
from plantjax.core.errors import UserError
from plantjax.models.kernels import CPU_KERNELS, Kernels, exchanging
from plantjax.models.network import Network, Weights
from plantjax.models.staged import Features
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest
from plantjax.tasks.capabilities import Calibrated

_SIGNATURE_VALUES = 16


class RestoredModel:
    """Never computes in bfloat16, so that a run predicts alike wherever it is moved."""

    def __init__(
        self, folder: RunFolder, manifest: Manifest, kernels: Kernels, epoch: int = 0
    ) -> None:
        """`epoch` is for a run that has not yet recorded its best."""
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
        if stored.size and not _agree(stored, np.array(self.signature())):
            raise UserError(
                f"The model {name!r} computes something else than when {folder.name} was trained. "
                "Pass its config file as it was then."
            )

    def with_kernels(self, kernels: Kernels) -> Self:
        restored = copy.copy(self)
        restored.network = self.network.with_kernels(kernels)
        return restored

    @property
    def can_precompute_kernels(self) -> bool:
        """A user's model may call its layers within a loop, from which nothing can be taken out."""
        is_custom = models.is_custom(self.manifest.config.model.name)
        return self.network.kernels.convolve is CPU_KERNELS.convolve and not is_custom

    def prepared(
        self, weights: Weights, images: jax.Array, priors: jax.Array | None, views: str
    ) -> list[jax.Array]:
        """What `outputs` would compute from the weights anew for each batch of this shape."""
        found: list[jax.Array] = []

        def note(transformed: jax.Array) -> jax.Array:
            found.append(transformed)
            return transformed

        self._outputs(self.network.with_kernels(exchanging(note)), weights, images, priors, views)
        return found

    def outputs(
        self,
        weights: Weights,
        images: jax.Array,
        priors: jax.Array | None,
        prepared: Sequence[jax.Array] = (),
        *,
        views: str,
    ) -> tuple[jax.Array, Features | None]:
        """uint8 [B V, S, S, 3] and [B V, S, S] -> float32 [B, ...], and each view's features."""
        network, left = self.network, iter(prepared)
        if prepared:
            network = network.with_kernels(exchanging(lambda _: next(left)))
        return self._outputs(network, weights, images, priors, views)

    def _outputs(
        self,
        network: Network,
        weights: Weights,
        images: jax.Array,
        priors: jax.Array | None,
        views: str,
    ) -> tuple[jax.Array, Features | None]:
        inputs = with_priors(self.preprocessing.normalise(images), priors)
        features = network.features(weights, inputs) if network.has_top else None
        if features is None:
            outputs = network.infer(weights, inputs)
        else:
            outputs = network.top().infer(weights, features)
        if len(VIEWS[views]) == 1:
            return outputs, features
        outputs = outputs.reshape(-1, len(VIEWS[views]), *outputs.shape[1:])
        return self.task.merge_views(outputs, VIEWS[views]), features

    def signature(self) -> list[float]:
        """Mixtures of the outputs for a fixed input, if the model is a user's.

        Its code can change and still fit the weights, which would give wrong answers in silence.
        """
        if not models.is_custom(self.manifest.config.model.name):
            return []
        shape = self.network.example().shape
        inputs = _pattern(math.prod(shape)).reshape(shape).astype(np.float32)
        options = dict(self.network.kernels.compiler_options)
        weights = jax.device_get(self.weights)  # Other processes that share them may have left.
        with jax.default_matmul_precision("highest"):
            outputs = jax.jit(self.network.infer, compiler_options=options)(weights, inputs)
        flat = np.nan_to_num(np.ravel(outputs))
        mixtures = (_pattern(len(flat), phase) for phase in range(_SIGNATURE_VALUES))
        return [float(mixture @ flat) / math.sqrt(len(flat)) for mixture in mixtures]


def _pattern(size: int, phase: int = 0) -> np.ndarray:
    """Like noise, but the same with every version of NumPy."""
    return np.sin(np.arange(1, size + 1) ** 1.5 * (1 + phase))


def _agree(stored: np.ndarray, found: np.ndarray) -> bool:
    tolerance = 1e-2 * max(np.abs(stored).max(), 1)
    return stored.shape == found.shape and bool(np.abs(stored - found).max() <= tolerance)
