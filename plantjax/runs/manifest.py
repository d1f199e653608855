"""The contents of a run's config.json: all that is needed to use or resume it, but its weights."""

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
    config: Config  # With the `chosen` values filled in.
    classes: Sequence[str]
    preprocessing: Preprocessing
    # root, fingerprint, images per split, generated, table, folders, and the target's record.
    data: dict[str, Any]
    devices: dict[str, Any]
    versions: dict[str, str]
    pretrained: dict[str, Any] = dataclasses.field(default_factory=dict)  # name, sha256, is_run.
    segmenter: dict[str, Any] = dataclasses.field(default_factory=dict)  # Its weights' sha256.
    task: dict[str, Any] = dataclasses.field(default_factory=dict)  # The task's constants.
    chosen: dict[str, int] = dataclasses.field(default_factory=dict)  # Keys that were left at 0.
    format_version: int = FORMAT_VERSION  # The one in which the run began.

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        reading = DecodeOptions(**stored["preprocessing"]["reading"])
        preprocessing = Preprocessing(**stored["preprocessing"] | {"reading": reading})
        fields: dict[str, Any] = stored | {"config": values.restore(stored["config"])}
        fields["preprocessing"] = preprocessing
        return cls(**fields)

    @property
    def given_config(self) -> Config:
        """As it was before anything was `chosen`."""
        return values.replaced(self.config, dict.fromkeys(self.chosen, 0))

    def resumed_with(self, config: Config) -> Config:
        """`config`, as this run took it. In format 1, an override reset no other key."""
        if self.format_version > 1:
            return config
        stored, now = values.flat(self.config), values.flat(config)
        reset = (item for keys in values.RESET_BY_OVERRIDE.values() for item in keys.items())
        return values.replaced(config, {key: stored[key] for key, v in reset if now[key] == v})

    def build_task(self) -> Task:
        return TASKS[self.config.task](self.classes, **self.task)

    def build_target(self) -> Target:
        return TASKS[self.config.task].target_type.from_record(self.data)

    def request(self, config: Config | None = None) -> Request:
        """For reading data, by default the run's own, with its pixels and targets as it did."""
        return dataclasses.replace(
            build.request(config or self.config),
            target=self.build_target(),
            decoding=self.preprocessing.reading,
        )

    @property
    def has_ancestors(self) -> bool:
        return bool(self.pretrained.get("is_run") or self.segmenter)
