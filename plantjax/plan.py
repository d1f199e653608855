"""Settles a config's `auto` values for this data and this machine, before anything is compiled."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from plantjax import architecture, devices, sizing, unused_keys
from plantjax.augment import Augmenter
from plantjax.config import values
from plantjax.config.schema import Config
from plantjax.data.cache import Canvas
from plantjax.dataset import Dataset
from plantjax.errors import UserError, suggestion
from plantjax.hardware import Platform
from plantjax.models.kernels import deterministic
from plantjax.models.network import Network
from plantjax.origin import Arrays, Origin
from plantjax.preprocessing import Preprocessing
from plantjax.run_folder import Manifest
from plantjax.tasks import TASKS
from plantjax.tasks.task import Problem, Task

_LEAST_SIDE = 8


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config  # With what was `chosen` filled in.
    chosen: Mapping[str, int]
    platform: Platform
    problem: Problem
    task: Task
    network: Network
    augmenter: Augmenter
    canvas: Canvas | None  # None where training takes the views that validation does.
    train_rows: np.ndarray  # int32: which rows of the training arrays are trained on.
    origin: Origin
    pretrained: Arrays  # What of the origin fits the network.
    trains_on_features: bool
    devices: devices.Devices
    epochs: int
    precision: str
    augment_on: str
    resident: bool
    decoded_bytes: int  # Of the training and validation arrays.
    notes: list[str]

    @property
    def takes_steps(self) -> bool:
        """Whether any epoch is of gradient steps."""
        return unused_keys.takes_steps(self.config, self.epochs)


def make(
    config: Config,
    dataset: Dataset,
    platform: Platform,
    origin: Origin,
    begun: Manifest | None = None,
) -> Plan:
    """A run that has `begun` keeps its task and its sizes, which may be another device's."""
    sizes = begun.chosen if begun else sizing.choose(config, dataset, platform)
    config = values.replaced(config, sizes)
    if config.data.image_size < _LEAST_SIDE:
        raise UserError(f"data.image_size={config.data.image_size} is too small; use 8 or more.")
    problem = dataset.problem(config)
    task = begun.rebuilt_task() if begun else TASKS[config.task].posed(problem)
    for key in ("select_by", "watch"):
        if (name := getattr(config.train, key)) not in task.metric_signs and (
            name or key == "watch"
        ):
            raise UserError(
                f"train.{key}={name} is not a metric. {suggestion(name, task.metric_signs)}"
            )
    _check_solvable(config, task)
    precision = platform.precision if config.train.precision == "auto" else config.train.precision
    kernels = deterministic(platform.kernels) if config.train.deterministic else platform.kernels
    network = architecture.network(config, task, jnp.dtype(precision), kernels)
    pretrained, start = origin.fitted(network, task.classes)

    data, batch_size = config.data, config.train.batch_size
    preprocessing = Preprocessing(
        data.image_size,
        data.view_fraction,
        *origin.normalisation,
        _fit(config, task),
        dataset.reading,
    )
    augmenter = Augmenter(config.augment, preprocessing, task.keeps_whole_photo)
    on_features = network.is_backbone_frozen and not augmenter.is_on and not config.model.segmenter
    flops = functools.cache(network.training_flops)  # Traced only if there is a choice to make.
    chosen, why = devices.choose(
        config.train.devices,
        batch_size,
        lambda n: (
            not on_features
            and devices.is_worthwhile(n, platform, batch_size, flops(), network.trained_count())
        ),
    )

    canvas, stored = None, dataset.stored("train")
    train_bytes = val_bytes = data.image_size**2 * 3
    if augmenter.needs_photos:
        canvas = Canvas.around(dataset.photos_of(stored), preprocessing, augmenter.smallest_area)
        train_bytes = math.prod(canvas.shape)
    planes = 3 + task.per_pixel + bool(config.model.segmenter)
    train_bytes, val_bytes = (size * planes // 3 for size in (train_bytes, val_bytes))
    if on_features:
        features = jax.eval_shape(network.condensed, network.shapes, network.example())
        train_bytes = val_bytes = features.size * features.dtype.itemsize
    data_bytes = len(stored) * train_bytes + len(dataset.stored("val")) * val_bytes
    augment_on, resident = _data_path(config, platform, data_bytes)

    epochs, cause = count_epochs(config, sizes, len(dataset.part("train")))
    longer = epochs != config.train.epochs and f"Training for {epochs} epochs, by {cause}."
    frozen = network.parameter_count() - network.trained_count()
    placement = (
        f"{config.model.name} has {network.parameter_count():,} parameters"
        + (f", {frozen:,} of them frozen. " if frozen else ". ")
        + ("Its features are computed once. They" if on_features else "The decoded photos")
        + f" ({data_bytes / 1e9:.2f} GB) are {'resident' if resident else 'streamed'}"
        + (f", and augmented on the {augment_on}." if augmenter.is_on else ".")
    )
    if config.train.solve_head:
        start = f"Starting from {origin.name}. The first epoch solves for a new head."
        placement = placement if epochs > 1 else "No other weight is trained."
    notes = [
        note
        for note in (
            sizes and sizing.told(sizes, dataset),
            why,
            start,
            placement,
            longer,
            _cut_off(dataset, preprocessing),
        )
        if note
    ]
    return Plan(
        config=config,
        chosen=sizes,
        platform=platform,
        problem=problem,
        task=task,
        network=network,
        augmenter=augmenter,
        canvas=canvas,
        train_rows=np.flatnonzero([s.split == "train" for s in stored]).astype(np.int32),
        origin=origin,
        pretrained=pretrained,
        trains_on_features=on_features,
        devices=chosen,
        epochs=epochs,
        precision=precision,
        augment_on=augment_on,
        resident=resident,
        decoded_bytes=data_bytes,
        notes=notes,
    )


def count_epochs(config: Config, chosen: Collection[str], photos: int) -> tuple[int, str]:
    """For that many training photos, with the key that makes them other than train.epochs."""
    train = config.train
    asked = max(round(train.epochs * (1 if "train.epochs" in chosen else train.effort)), 1)
    least = math.ceil(train.least_steps * train.effort / math.ceil(photos / train.batch_size))
    return max(asked, least), "train.least_steps" if least > asked else "train.effort"


def _check_solvable(config: Config, task: Task) -> None:
    model = config.model
    is_plain = model.pooling == "moments" and not model.hidden and not model.segmenter
    if config.train.solve_head and not (task.solves_head and model.pretrained and is_plain):
        raise UserError(
            "train.solve_head is for a classifier with model.pretrained, model.pooling=moments, "
            "and no model.hidden or model.segmenter. Set those so, or train.solve_head=false."
        )


def _fit(config: Config, task: Task) -> str:
    fit = config.data.fit
    if not (task.sees_whole_photo or config.model.segmenter):
        return "crop" if fit == "auto" else fit
    if fit not in ("auto", "squash"):
        raise UserError(f"data.fit={fit} would cut off parts of a plant. Set it to squash.")
    return "squash"


def _cut_off(dataset: Dataset, preprocessing: Preprocessing) -> str:
    size = preprocessing.image_size
    kept = statistics.median(
        math.prod(min(size / side, 1) for side in photo.size) for photo in dataset.photos.values()
    )
    if preprocessing.scales or kept > 0.5:
        return ""
    return (
        f"data.fit={preprocessing.fit} does not scale, so the model sees {kept:.0%} of a typical "
        "photo. With data.fit=squash it would see all of it."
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
