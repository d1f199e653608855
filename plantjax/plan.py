"""Settles a config's `auto` values for this data and this machine, before anything is compiled."""

import dataclasses
import functools
import math

import jax.numpy as jnp

from plantjax import devices
from plantjax.augment import Augmenter
from plantjax.config.schema import Config
from plantjax.data.cache import Canvas
from plantjax.dataset import Dataset
from plantjax.errors import UserError
from plantjax.hardware import Platform
from plantjax.models.kernels import deterministic
from plantjax.models.network import Network
from plantjax.preprocessing import Preprocessing
from plantjax.tasks import TASKS
from plantjax.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config
    platform: Platform
    task: Task
    network: Network
    augmenter: Augmenter
    canvas: Canvas
    devices: devices.Devices
    precision: str
    augment_on: str
    resident: bool
    notes: list[str]


def make(config: Config, dataset: Dataset, platform: Platform) -> Plan:
    task = TASKS[config.task].from_targets(dataset.targets())
    precision = platform.precision if config.train.precision == "auto" else config.train.precision
    size, batch_size = config.data.image_size, config.train.batch_size
    network = Network(
        config.model.name,
        outputs=task.outputs,
        image_size=size,
        dtype=jnp.dtype(precision),
        kernels=deterministic(platform.kernels) if config.train.deterministic else platform.kernels,
    )
    flops = functools.cache(network.training_flops)  # Traced only if there is a choice to make.
    chosen, why = devices.choose(
        config.train.devices,
        batch_size,
        lambda n: devices.is_worthwhile(
            n, platform, batch_size, flops(), network.parameter_count()
        ),
    )

    augmenter = Augmenter(config.augment, Preprocessing(size, config.data.view_fraction))
    training = dataset.part_photos("train")
    canvas = Canvas.around(training, augmenter.preprocessing, augmenter.smallest_area)
    data_bytes = len(training) * math.prod(canvas.shape) + len(dataset.part("val")) * size**2 * 3
    augment_on, resident = _data_path(config, platform, data_bytes)
    placement = (
        f"{config.model.name} has {network.parameter_count():,} parameters. The decoded photos "
        f"({data_bytes / 1e9:.2f} GB) are {'resident' if resident else 'streamed'}, and augmented "
        f"on the {augment_on}."
    )
    notes = [note for note in (why, placement) if note]
    return Plan(
        config,
        platform,
        task,
        network,
        augmenter,
        canvas,
        chosen,
        precision,
        augment_on,
        resident,
        notes,
    )


def _data_path(config: Config, platform: Platform, data_bytes: int) -> tuple[str, bool]:
    """Where augmentation runs, and whether the photos stay on the device."""
    augment_on, placement = config.data.augment_on, config.data.placement
    if placement == "resident":
        if augment_on == "host":
            raise UserError(
                "data.placement=resident keeps the photos on the device, where "
                "data.augment_on=host cannot reach them. Set either one to auto."
            )
        return "device", True
    if augment_on == "auto":
        augment_on = platform.augment_on
    fits = data_bytes <= platform.resident_bytes
    return augment_on, placement == "auto" and augment_on == "device" and fits
