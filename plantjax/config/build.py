"""Picks from a `Config` the values that each lower layer needs, so that none of them sees it."""

import dataclasses
from typing import Any, TypeVar

from jax.typing import DTypeLike

from plantjax.config.schema import Config
from plantjax.data.request import Request
from plantjax.data.splits.splitting import SplitOptions
from plantjax.models.kernels import Kernels
from plantjax.models.network import Network
from plantjax.models.staged import LINEAR, HeadConfig
from plantjax.tasks import TASKS
from plantjax.tasks.losses import LossOptions
from plantjax.tasks.task import Task

T = TypeVar("T")


def request(config: Config) -> Request:
    return _from_keys(Request, config.data, target=TASKS[config.task].target_type())


def split_options(config: Config) -> SplitOptions:
    return _from_keys(SplitOptions, config.data)


def loss_options(config: Config) -> LossOptions:
    return _from_keys(LossOptions, config.train)


def network(config: Config, task: Task, dtype: DTypeLike, kernels: Kernels) -> Network:
    model, image_size = config.model, config.data.image_size
    head = _from_keys(HeadConfig, model)
    options = {
        "head": head != LINEAR and head,
        "channels": bool(model.segmenter) and 4,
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


def _from_keys(options: type[T], section: object, **others: Any) -> T:
    """A dataclass whose fields take the values of the section's keys of the same names."""
    names = {field.name for field in dataclasses.fields(options)}  # type: ignore[arg-type]
    return options(**{name: v for name, v in vars(section).items() if name in names}, **others)
