"""Scores the validation photos from cached features, without a second pass of the backbone."""

from collections.abc import Sequence

import jax
import numpy as np

from plantjax.data.dataset import Dataset
from plantjax.data.images import decode
from plantjax.runs.inference import ModelOutput, ModelOutputs
from plantjax.runs.restored_model import RestoredModel
from plantjax.training.feature_cache import FeatureCache
from plantjax.training.plan import Plan


def is_possible(plan: Plan, data: Dataset, epoch: int) -> bool:
    """Whether the cache holds what prediction with that epoch would compute, for all of val."""
    is_solved = plan.config.train.solve_head and epoch == 1 and plan.network.has_separate_head
    is_same_backbone = plan.trains_on_features or is_solved
    is_complete = 0 < len(data.array_samples("val")) == len(data.samples_in("val"))
    return is_same_backbone and is_complete and plan.precision == "float32"


class HeadOnFeatures:
    """A model to score the validation photos with."""

    def __init__(self, plan: Plan, data: Dataset, model: RestoredModel) -> None:
        self.task, options = model.task, dict(model.network.kernels.compiler_options)
        self._head = jax.jit(model.network.top().infer, compiler_options=options)
        self._weights = jax.tree.map(lambda array: array.addressable_data(0), model.weights)
        self._batch_size = plan.config.train.batch_size
        # After a resume, the plan has the latest epoch's weights, which may have been fine-tuned.
        backbone = plan.pretrained if plan.trains_on_features else self._weights.by_name()
        self._features = FeatureCache(plan, backbone).of(data.photos_of(data.samples_in("val")))

    def outputs(self, photos: Sequence[decode.Source], split: str) -> ModelOutputs:
        assert split == "val"
        for start in range(0, len(photos), self._batch_size):
            outputs = self._head(self._weights, self._features[start : start + self._batch_size])
            yield from map(ModelOutput, np.array(outputs))
