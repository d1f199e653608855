"""A run goes on only with the recipe, the data and the weights with which it began."""

import dataclasses
import os

from plantjax.config import values
from plantjax.config.schema import Config
from plantjax.core.errors import UserError, indented_list
from plantjax.data.dataset import Dataset
from plantjax.data.loading import Loader
from plantjax.data.splits import groups, inferred_groups
from plantjax.data.splits.ancestry import Ancestry
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest
from plantjax.training import initial_weights
from plantjax.training.initial_weights import InitialWeights


def find(config: Config, folder: RunFolder, load: Loader) -> tuple[Config, Manifest | None]:
    """The config to go on with, and the manifest of the run in `folder`, if it holds one."""
    if folder.is_empty(except_segmenter=bool(config.model.segmenter)):
        return config, None
    stored = folder.read_manifest()
    config, original = stored.resumed_with(config), stored.given_config
    _refuse_changes(folder, "recipe", values.recipe_changes(original, config))
    if folder.result.exists():
        # If the data is gone or in the cache, the same keys can only mean the same data.
        place = config.data.path or config.data.table or next(iter(config.data.folders), "")
        if os.path.exists(os.path.expanduser(place)) or config.data != original.data:
            load_data(config, folder, stored, folder.read_ancestry(stored), load)
    return config, stored


def load_data(
    config: Config, folder: RunFolder, stored: Manifest, ancestry: Ancestry, load: Loader
) -> Dataset:
    """The data with the run's stored split."""
    data, samples = load(stored.request(config), ancestry, True), folder.read_split()
    # Format 1 read leaf maps differently, inferred no groups, and validated on leaked photos too.
    is_format_1 = stored.format_version == 1
    compares_groups = not (is_format_1 and groups.is_leaf_map(data.index.groups))
    _refuse_changes(folder, "data", data.changes_since(samples, in_groups=compares_groups))
    if is_format_1:
        notes = [note for note in data.index.notes if inferred_groups.TURN_OFF not in note]
        data = data.with_index(dataclasses.replace(data.index, notes=notes))
    return dataclasses.replace(data.with_samples(samples), validates_as_given=is_format_1)


def weights(config: Config, folder: RunFolder, stored: Manifest) -> InitialWeights:
    if checkpoint := checkpoints.latest(folder.checkpoints):
        return initial_weights.from_checkpoint(folder, stored, checkpoint)
    initial = initial_weights.read(config.model)
    if stored.pretrained != initial.record():
        _refuse_changes(folder, "weights", [f"{initial.name} has changed"])
    return initial


def _refuse_changes(folder: RunFolder, what: str, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"The run in {folder.name} was started with different {what}:{indented_list(changes)}\n"
            "Undo the change to go on with that run, or pass another --workdir to start a new one."
        )
