"""A run's config.json: everything needed to use or resume the run, except its weights."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from plantjax.augment.preprocessing import DecodeOptions, Preprocessing
from plantjax.config import build, values
from plantjax.config.schema import Config
from plantjax.data.request import Request
from plantjax.data.targets import Target
from plantjax.tasks import TASKS
from plantjax.tasks.task import Task

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Manifest:
    config: Config  # Includes the automatic values in `chosen`.
    classes: Sequence[str]
    preprocessing: Preprocessing
    # Holds root, fingerprint, images per split, generated, table, folders and the target's record.
    data: dict[str, Any]
    devices: dict[str, Any]
    versions: dict[str, str]
    pretrained: dict[str, Any] = dataclasses.field(default_factory=dict)  # name, sha256, is_run.
    segmenter: dict[str, Any] = dataclasses.field(default_factory=dict)  # The weights' sha256.
    task: dict[str, Any] = dataclasses.field(default_factory=dict)  # The task's constants.
    chosen: dict[str, int] = dataclasses.field(default_factory=dict)  # Values for keys left at 0.
    format_version: int = FORMAT_VERSION  # The format in which the run was started.

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        reading = DecodeOptions(**stored["preprocessing"]["reading"])
        preprocessing = Preprocessing(**stored["preprocessing"] | {"reading": reading})
        fields: dict[str, Any] = stored | {"config": values.restore(stored["config"])}
        fields["preprocessing"] = preprocessing
        return cls(**fields)

    @property
    def given_config(self) -> Config:
        """The config as the user gave it, with the automatic keys back at 0."""
        return values.replaced(self.config, dict.fromkeys(self.chosen, 0))

    def resumed_with(self, config: Config) -> Config:
        """Adapts `config` for resuming this run.

        Some overrides now reset other keys. In format 1 they did not, so such a run gets its stored
        values of those keys back. It also keeps its Muon, which took no dense layers.
        """
        if self.format_version > 1:
            return config
        stored, current = values.flat(self.config), values.flat(config)
        reset = (item for keys in values.RESET_BY_OVERRIDE.values() for item in keys.items())
        kept = ["optim.muon_dense", *(key for key, value in reset if current[key] == value)]
        return values.replaced(config, {key: stored[key] for key in kept})

    def build_task(self) -> Task:
        return TASKS[self.config.task](self.classes, **self.task)

    def build_target(self) -> Target:
        return TASKS[self.config.task].target_type.from_record(self.data)

    def request(self, config: Config | None = None) -> Request:
        """Builds a request that decodes photos and targets as this run did.

        It points at the data of `config`, or by default at the run's own.
        """
        return dataclasses.replace(
            build.request(config or self.config),
            target=self.build_target(),
            reading=self.preprocessing.reading,
        )

    @property
    def has_ancestors(self) -> bool:
        return bool(self.pretrained.get("is_run") or self.segmenter)
