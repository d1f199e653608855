"""The functions that `import plantjax` offers."""

import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from plantjax import experiment
from plantjax.config import values
from plantjax.config.files import load_config
from plantjax.config.values import default_config
from plantjax.run_folder import RunFolder
from plantjax.trained import TrainedRun

__all__ = ["default_config", "load", "load_config", "train"]


def train(
    config: ConfigDict | Mapping[str, Any] | str | os.PathLike[str],
    workdir: str | os.PathLike[str],
) -> dict[str, Any]:
    """Trains or resumes a config, or a config file, in `workdir`. Returns its result.json."""
    if isinstance(config, str | os.PathLike):
        config = load_config(config)
    return experiment.run(values.resolve(config), RunFolder(workdir))


def load(run: str | os.PathLike[str], config: str | os.PathLike[str] | None = None) -> TrainedRun:
    """Opens a finished run. `config` is the file that defines its model, if that is your own."""
    if config is not None:
        load_config(config)
    return TrainedRun(run)
