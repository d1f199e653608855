"""What a run starts from: random weights, timm's, or an earlier run's."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plantjax.augment.preprocessing import NORMALISATIONS, Normalisation
from plantjax.config.schema import Model
from plantjax.core.errors import UserError, indented_list
from plantjax.data.splits.ancestry import Ancestry
from plantjax.models import MODELS, pretrained
from plantjax.models.network import Network
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest
from plantjax.tasks import TASKS
from plantjax.tasks.capabilities import Segmenter

Arrays = Mapping[str, np.ndarray]  # By the weights' names in a `Network`.
HEAD, _DECODER = "head.", "decoder."


@dataclasses.dataclass(frozen=True)
class InitialWeights:
    normalisation: Normalisation
    arrays: Arrays = dataclasses.field(default_factory=dict)
    classes: Sequence[str] | None = None  # The classes that its head predicts.
    ancestry: Ancestry = dataclasses.field(default_factory=Ancestry)
    name: str = ""
    is_run: bool = False
    segmenter: RunFolder | None = None
    segmenter_record: dict[str, Any] = dataclasses.field(default_factory=dict)

    def with_segmenter(self, run: RunFolder) -> "InitialWeights":
        """Adds the segmenter's training photos to those that must not be scored."""
        manifest = run.read_manifest()
        if not issubclass(TASKS[manifest.config.task], Segmenter):
            raise UserError(f"model.segmenter={run.name} is not a segmenter's run.")
        views = manifest.config.data.test_views, dataclasses.asdict(manifest.preprocessing)
        record = {"sha256": digest(_best_weights(run)), "views": repr(views)}
        ancestry = self.ancestry | run.read_full_ancestry(manifest)
        return dataclasses.replace(self, ancestry=ancestry, segmenter=run, segmenter_record=record)

    def record(self) -> dict[str, Any]:
        if not self.name:
            return {}
        return {
            "name": self.name,
            "sha256": digest(self.arrays),
            "is_run": self.is_run,
        }

    def for_network(self, network: Network, classes: Sequence[str]) -> tuple[Arrays, str]:
        """The arrays that `network` starts with, and a sentence that says so."""
        if not self.name:
            return {}, ""
        needed = {name: leaf.shape for name, leaf in network.shapes.by_name().items()}
        stages = set(map(_stage, needed))  # A ResNet of less depth drops the last stages.
        arrays = {
            name: _with_input_channels(array, needed.get(name))
            for name, array in self.arrays.items()
            if "depth" not in network.options or _stage(name) in stages
        }
        found = {name: array.shape for name, array in arrays.items()}
        # A backbone's weights lack a U-Net's decoder.
        may_differ = (
            (HEAD,) if any(name.startswith(_DECODER) for name in found) else (HEAD, _DECODER)
        )
        mismatches = [name for name in needed | found if needed.get(name) != found.get(name)]
        if wrong := [name for name in mismatches if not name.startswith(may_differ)]:
            lines = [
                f"{name}: the model has {needed.get(name)}, the weights {found.get(name)}"
                for name in wrong
            ]
            raise UserError(
                f"The weights of {self.name} do not fit the model:{indented_list(lines, 4)}\n"
                "Set model.name, and for an earlier alexnet data.image_size, to match them."
            )
        if broken := [name for name, array in self.arrays.items() if not np.isfinite(array).all()]:
            raise UserError(f"The weights of {self.name} are not all finite, as in {broken[0]}.")
        if not mismatches and self.classes is not None and list(self.classes) == list(classes):
            return arrays, f"Starting from {self.name}, with its head."
        if not any(name.startswith(HEAD) for name in needed):
            raise UserError(
                f"{self.name} has other classes. To get a new output layer, the model must keep "
                "that layer in an attribute named `head`."
            )
        backbone = {name: a for name, a in arrays.items() if not name.startswith(HEAD)}
        return backbone, f"Starting from {self.name}, with a new head."


def _stage(name: str) -> str:
    return name.split(".")[1] if name.startswith("stages.") else ""


def _with_input_channels(array: np.ndarray, shape: tuple[int, ...] | None) -> np.ndarray:
    """Pads a first convolution for RGB with zeros, where a mask is a fourth input channel."""
    is_widened = shape is not None and array.shape[2:3] == (3,) and shape[2:3] == (4,)
    return np.pad(array, [(0, 0), (0, 0), (0, 1), (0, 0)]) if is_widened else array


def digest(arrays: Arrays) -> str:
    hashed = hashlib.sha256()
    for name in sorted(arrays):
        hashed.update(np.ascontiguousarray(arrays[name]).data)
    return hashed.hexdigest()


def read(model: Model) -> InitialWeights:
    if not model.pretrained:
        if model.freeze != "none" or model.keep_statistics:
            raise UserError(
                "The config would freeze random weights or statistics. Set model.pretrained, or "
                "else model.freeze=none and model.keep_statistics=false."
            )
        return InitialWeights(NORMALISATIONS[model.normalisation])
    run = RunFolder(model.pretrained)
    if run.split.exists() or run.checkpoints.exists():
        return _from_run(run, model.name)
    name = pretrained.full_name(model.pretrained, model.name)
    arrays, normalisation = pretrained.read(name, model.name)
    return InitialWeights(normalisation, arrays, name=name)


def from_checkpoint(folder: RunFolder, manifest: Manifest, checkpoint: Path) -> InitialWeights:
    """From the run's own checkpoint, so that a resume does not need the pretrained weights."""
    initial = InitialWeights(_normalisation(manifest), ancestry=folder.read_ancestry(manifest))
    if not manifest.pretrained:
        return initial
    arrays = checkpoints.read_weights(checkpoint)
    return dataclasses.replace(
        initial, arrays=arrays, classes=manifest.classes, name="the checkpoint"
    )


def _from_run(run: RunFolder, model_name: str) -> InitialWeights:
    manifest = run.read_manifest()
    trained = manifest.config.model.name
    model = MODELS[model_name]
    if trained != model_name and MODELS.get(trained) is not getattr(model, "encoder_type", model):
        raise UserError(
            f"The run {run.name} trained a {trained}, but model.name={model_name}. "
            f"Set model.name={trained}."
        )
    arrays, ancestry = _best_weights(run), run.read_full_ancestry(manifest)
    return InitialWeights(
        _normalisation(manifest), arrays, manifest.classes, ancestry, run.name, is_run=True
    )


def _best_weights(run: RunFolder) -> Arrays:
    return checkpoints.read_weights(
        checkpoints.best(run.checkpoints, run.read_outcome()["best_epoch"])
    )


def _normalisation(manifest: Manifest) -> Normalisation:
    return Normalisation(tuple(manifest.preprocessing.mean), tuple(manifest.preprocessing.std))
