"""What a run starts from: random weights, timm's, or an earlier run's."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plantjax import checkpoints
from plantjax.config.schema import Model
from plantjax.data.ancestry import Ancestry
from plantjax.errors import UserError, listing
from plantjax.models import timm
from plantjax.models.network import Network
from plantjax.preprocessing import NORMALISATIONS, Normalisation
from plantjax.run_folder import Manifest, RunFolder

Arrays = Mapping[str, np.ndarray]  # By the names that a `Network` gives its weights.
_HEAD = "head."


@dataclasses.dataclass(frozen=True)
class Origin:
    normalisation: Normalisation
    arrays: Arrays = dataclasses.field(default_factory=dict)
    classes: Sequence[str] | None = None  # Those of its head.
    ancestry: Ancestry = dataclasses.field(default_factory=Ancestry)
    name: str = ""

    def record(self) -> dict[str, Any]:
        if not self.name:
            return {}
        return {
            "name": self.name,
            "sha256": digest(self.arrays),
            "is_run": bool(self.ancestry.ties),
        }

    def fitted(self, network: Network, classes: Sequence[str]) -> tuple[Arrays, str]:
        """The arrays that `network` starts with, and a sentence on them."""
        if not self.name:
            return {}, ""
        needed = {name: leaf.shape for name, leaf in network.shapes.by_name().items()}
        found = {name: array.shape for name, array in self.arrays.items()}
        misfits = [name for name in needed | found if needed.get(name) != found.get(name)]
        if wrong := [name for name in misfits if not name.startswith(_HEAD)]:
            lines = [
                f"{name}: the model has {needed.get(name)}, the weights {found.get(name)}"
                for name in wrong
            ]
            raise UserError(
                f"The weights of {self.name} do not fit the model:{listing(lines, 4)}\n"
                "Set model.name, and for an earlier alexnet data.image_size, to what they are for."
            )
        if broken := [name for name, array in self.arrays.items() if not np.isfinite(array).all()]:
            raise UserError(f"The weights of {self.name} are not all finite, as in {broken[0]}.")
        if not misfits and self.classes is not None and list(self.classes) == list(classes):
            return self.arrays, f"Starting from {self.name}, with its head."
        if not any(name.startswith(_HEAD) for name in needed):
            raise UserError(
                f"{self.name} has other classes. To get a new output layer, the model must keep "
                "that layer in an attribute named `head`."
            )
        backbone = {name: a for name, a in self.arrays.items() if not name.startswith(_HEAD)}
        return backbone, f"Starting from {self.name}, with a new head."


def digest(arrays: Arrays) -> str:
    hashed = hashlib.sha256()
    for name in sorted(arrays):
        hashed.update(np.ascontiguousarray(arrays[name]).data)
    return hashed.hexdigest()


def read(model: Model) -> Origin:
    if not model.pretrained:
        if model.freeze != "none":
            raise UserError(
                f"model.freeze={model.freeze} would freeze random weights. "
                "Set model.pretrained, or model.freeze=none."
            )
        return Origin(NORMALISATIONS[model.normalisation])
    run = RunFolder(model.pretrained)
    if run.split.exists() or run.checkpoints.exists():
        return _from_run(run, model.name)
    name = timm.full_name(model.pretrained, model.name)
    arrays, normalisation = timm.read(name, model.name)
    return Origin(normalisation, arrays, name=name)


def resumed(folder: RunFolder, manifest: Manifest) -> Origin:
    """From the run's own checkpoint, so that a resume does not need the pretrained weights."""
    if not manifest.pretrained:
        return Origin(_normalisation(manifest))
    arrays, ancestry = (
        checkpoints.latest_weights(folder.checkpoints),
        folder.read_ancestry(manifest),
    )
    return Origin(_normalisation(manifest), arrays, manifest.classes, ancestry, "the checkpoint")


def _from_run(run: RunFolder, model_name: str) -> Origin:
    manifest = run.read_manifest()
    if (theirs := manifest.config.model.name) != model_name:
        raise UserError(
            f"The run {run.name} trained a {theirs}, but model.name={model_name}. "
            f"Set model.name={theirs}."
        )
    arrays = checkpoints.best_weights(run.checkpoints, run.read_result()["best_epoch"])
    ancestry = run.read_trained_on(manifest)
    return Origin(_normalisation(manifest), arrays, manifest.classes, ancestry, run.name)


def _normalisation(manifest: Manifest) -> Normalisation:
    return Normalisation(tuple(manifest.preprocessing.mean), tuple(manifest.preprocessing.std))
