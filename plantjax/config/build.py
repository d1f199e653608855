"""Builds the lower layers' options from a `Config`, so that those layers need not import it."""

import dataclasses
from typing import Any

from jax.typing import DTypeLike

from plantjax.config.schema import Config
from plantjax.data.request import Request
from plantjax.data.splits.splitting import SplitOptions
from plantjax.models.kernels import Kernels
from plantjax.models.network import Network
from plantjax.models.staged import LINEAR, HeadDesign
from plantjax.tasks import TASKS
from plantjax.tasks.losses import LossOptions
from plantjax.tasks.task import Task


def request(config: Config) -> Request:
    return _from_keys(Request, config.data, target=TASKS[config.task].target_type())


def split_options(config: Config) -> SplitOptions:
    return _from_keys(SplitOptions, config.data)


def loss_options(config: Config) -> LossOptions:
    return _from_keys(LossOptions, config.train)


def network(config: Config, task: Task, dtype: DTypeLike, kernels: Kernels) -> Network:
    model, image_size = config.model, config.data.image_size
    head = _from_keys(HeadDesign, model)
    options = {  # Passed on only if set, since not every model accepts them.
        "head": None if head == LINEAR else head,
        "channels": 4 if model.segmenter else None,
        "width": model.width,
        "depth": model.depth,
    }
    return Network(
        model.name,
        outputs=task.output_shape(image_size)[-1],
        image_size=image_size,
        dtype=dtype,
        kernels=kernels,
        freeze=model.freeze,
        keep_statistics=model.keep_statistics,
        **{name: value for name, value in options.items() if value},
    )


def _from_keys[T](cls: type[T], section: object, **extra: Any) -> T:
    """Builds the dataclass `cls` from the keys of a config section that match its fields."""
    names = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    return cls(**{name: v for name, v in vars(section).items() if name in names}, **extra)
