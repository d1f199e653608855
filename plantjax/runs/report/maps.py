"""Activation maps for the photos in the report's galleries."""

from collections.abc import Sequence
from pathlib import Path

from plantjax.data.images import decode
from plantjax.runs.explain.activation_maps import ActivationMap
from plantjax.runs.inference import Inference, ModelOutput, ModelOutputs

_MAX_PHOTOS_TO_KEEP = 100  # With more, it is cheaper to run the few that are shown again.


class MapKeeper:
    """A model to score with. For a small `split`, it keeps the maps that come with the outputs."""

    def __init__(self, inference: Inference, split: str) -> None:
        self.task, self.inference, self.split = inference.task, inference, split
        self._maps: dict[Path, ActivationMap] = {}

    def outputs(self, photos: Sequence[decode.Source], split: str) -> ModelOutputs:
        is_kept = split == self.split and len(photos) <= _MAX_PHOTOS_TO_KEEP
        if is_kept and self.inference.has_maps:
            return self._keeping_maps(photos)
        return self.inference.outputs(photos, split)

    def _keeping_maps(self, photos: Sequence[decode.Source]) -> ModelOutputs:
        results = self.inference.outputs(photos, self.split, with_maps=True)
        for photo, result in zip(photos, results, strict=True):
            if isinstance(result, ModelOutput) and result.activations and isinstance(photo, Path):
                self._maps[photo] = result.activations
            yield result

    def maps(self, shown: Sequence[Path]) -> dict[Path, ActivationMap]:
        """The maps of at least these photos, if the model gives any."""
        if self.inference.has_maps:
            list(self._keeping_maps([path for path in shown if path not in self._maps]))
        return self._maps
