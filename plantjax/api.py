"""The functions that `import plantjax` exposes."""

import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from plantjax.config import values
from plantjax.config.files import load_config
from plantjax.config.values import default_config
from plantjax.runs.folder import RunFolder
from plantjax.runs.trained_run import Location, Prediction, TrainedRun

__all__ = ["Prediction", "TrainedRun", "default_config", "load", "load_config", "train"]

# A config, a nested dict, a config file, or the name of a shipped config such as "demo".
type ConfigLike = ConfigDict | Mapping[str, Any] | Location


def train(config: ConfigLike, workdir: Location) -> dict[str, Any]:
    """Trains or resumes in `workdir`, and returns the contents of its result.json."""
    from plantjax.training import experiment  # Imported here, so that `load` starts faster.

    loaded = _load_if_path(config)
    overrides = values.changed_since_loading(loaded)
    return experiment.run(values.resolve(loaded), RunFolder(workdir), overridden=overrides)


def load(run: Location, config: ConfigLike | None = None) -> TrainedRun:
    """Opens a finished run. For a custom model or task, pass the `config` that defines it."""
    if config is not None:
        _load_if_path(config)  # Running the file registers its models and tasks.
    return TrainedRun(run)


def _load_if_path(config: ConfigLike) -> ConfigDict | Mapping[str, Any]:
    return load_config(config) if isinstance(config, str | os.PathLike) else config
