"""A counter's segmenter: an earlier run, or a config to train first on the same data."""

import os
import shutil
from pathlib import Path

from flax.traverse_util import flatten_dict

from plantjax.config import files, schema, values
from plantjax.config.schema import Config
from plantjax.core import storage
from plantjax.core.errors import UserError
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.tasks import TASKS
from plantjax.tasks.capabilities import Segmenter

_SPLIT_KEYS = (
    *("val_fraction", "test_fraction", "val_per_class", "test_per_class"),
    *("split_seed", "folds", "fold", "find_copies"),
)
_MASK_KEYS = ("mask_kind", "mask_classes", "mask_ignore", "mask_orientation")
_SHARED = {
    "seed",
    *(f"data.{name}" for name in (*_SPLIT_KEYS, *_MASK_KEYS)),
}
_NOT_SHARED = {"data.target_column", "data.classes"}  # They describe the counts, not the masks.


def names_config(segmenter: str) -> bool:
    """Whether model.segmenter is a config to train, as opposed to a run folder or nothing."""
    return bool(segmenter) and not os.path.isdir(os.path.expanduser(segmenter))


def config_to_train(config: Config) -> Config | None:
    """The config of a segmenter to train first, with the counter's data, split and devices."""
    name = config.model.segmenter
    if not names_config(name):
        if config.segmenter:
            raise UserError(
                "segmenter.* keys are for a segmenter to train. Set model.segmenter to a config."
            )
        return None
    if (
        not os.path.isfile(os.path.expanduser(name))
        and name.removesuffix(".py") not in files.shipped()
    ):
        raise UserError(f"model.segmenter={name} is neither a run folder nor a config.")
    keys, counter = schema.keys(), values.flat(config)
    shared = {
        key: counter[key]
        for key in keys
        if key in _SHARED or (keys[key].role != "recipe" and key not in _NOT_SHARED)
    }
    segmenter = values.resolve(
        files.load_config(name), shared | flatten_dict(config.segmenter, sep=".")
    )
    if segmenter.model.segmenter or not issubclass(TASKS[segmenter.task], Segmenter):
        raise UserError(f"model.segmenter={name} does not describe a segmenter.")
    return segmenter


def keep_copy(segmenter: RunFolder, folder: RunFolder) -> None:
    """Copies `segmenter` into the counter's folder, without any but its best checkpoint."""
    copy = folder.segmenter()
    if copy.path.resolve() == segmenter.path.resolve():
        return
    if copy.path.exists():
        if copy.result.is_file() and copy.result.read_bytes() == segmenter.result.read_bytes():
            return
        raise UserError(f"{copy.name} holds another segmenter. Pass another --workdir.")
    best = checkpoints.best(segmenter.checkpoints, segmenter.read_result()["best_epoch"])

    def fill(to: Path) -> None:
        shutil.copytree(best, to / best.relative_to(segmenter.path))
        for path in segmenter.path.iterdir():
            if path.is_file():
                shutil.copyfile(path, to / path.name)
        if segmenter.groups.is_dir():
            shutil.copytree(segmenter.groups, to / segmenter.groups.name)

    storage.build(copy.path, fill)
