"""The functions that `import plantjax` offers."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from plantjax.config import values
from plantjax.config.files import load_config
from plantjax.config.values import default_config
from plantjax.runs.folder import RunFolder
from plantjax.runs.trained_run import Location, Prediction, TrainedRun

__all__ = ["Prediction", "TrainedRun", "default_config", "load", "load_config", "train"]

ConfigLike: TypeAlias = ConfigDict | Mapping[str, Any] | Location  # The last may be a shipped name.


def train(config: ConfigLike, workdir: Location) -> dict[str, Any]:
    """Trains or resumes in `workdir`, and returns the contents of its result.json."""
    from plantjax.training import experiment  # Predicting starts sooner without it.

    given = _loaded(config)
    typed = values.changed_since_loading(given)
    return experiment.run(values.resolve(given), RunFolder(workdir), typed=typed)


def load(run: Location, config: ConfigLike | None = None) -> TrainedRun:
    """Opens a finished run. `config` is the one that defines its model, if that is your own."""
    if config is not None:
        _loaded(config)
    return TrainedRun(run)


def _loaded(config: ConfigLike) -> ConfigDict | Mapping[str, Any]:
    return load_config(config) if isinstance(config, str | os.PathLike) else config
