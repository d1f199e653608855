"""Settles a config's `auto` values for this data and this machine, before anything is compiled."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from plantjax.augment import Augmenter, Cropping
from plantjax.augment.preprocessing import Preprocessing
from plantjax.config import build, values
from plantjax.config.schema import Config
from plantjax.core import devices
from plantjax.core.errors import UserError, suggestion
from plantjax.core.hardware import Platform
from plantjax.data.dataset import Dataset
from plantjax.data.images.cache import Canvas
from plantjax.data.targets import Target
from plantjax.models.kernels import KERNELS, deterministic
from plantjax.models.network import Network
from plantjax.runs.manifest import Manifest
from plantjax.tasks import TASKS, metrics
from plantjax.tasks.capabilities import SolvesHead
from plantjax.tasks.losses import Loss
from plantjax.tasks.task import Task
from plantjax.training import auto_size, unused_keys
from plantjax.training.initial_weights import Arrays, InitialWeights

_LEAST_SIDE = 8


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config  # With what was `chosen` filled in.
    chosen: Mapping[str, int]
    platform: Platform
    task: Task
    target: Target
    loss: Loss  # What the optimizer minimises.
    network: Network
    augmenter: Augmenter
    canvas: Canvas | None  # None where training takes the views that validation does.
    train_rows: np.ndarray  # int32: which rows of the training arrays are trained on.
    initial: InitialWeights
    pretrained: Arrays  # What of the initial fits the network.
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
    initial: InitialWeights,
    begun: Manifest | None = None,
) -> Plan:
    """A run that has `begun` keeps its task and its sizes, which may be another device's."""
    sizes = begun.chosen if begun else auto_size.choose(config, dataset, platform)
    config = values.replaced(config, sizes)
    if config.data.image_size < _LEAST_SIDE:
        raise UserError(f"data.image_size={config.data.image_size} is too small; use 8 or more.")
    loss_options, target = build.loss_options(config), dataset.target
    task = begun.build_task() if begun else TASKS[config.task].from_dataset(dataset, loss_options)
    _check_metrics(config, task)
    _check_solvable(config, task)
    precision = platform.precision if config.train.precision == "auto" else config.train.precision
    kernels = KERNELS[platform.kernels]
    kernels = deterministic(kernels) if config.train.deterministic else kernels
    network = build.network(config, task, jnp.dtype(precision), kernels)
    pretrained, start = initial.fitted(network, task.classes)

    data, batch_size = config.data, config.train.batch_size
    preprocessing = Preprocessing(
        data.image_size,
        data.view_fraction,
        *initial.normalisation,
        _fit(config, target),
        dataset.reading,
    )
    augmenter = Augmenter(config.augment, preprocessing, target.cropping)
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

    canvas, stored = None, dataset.array_samples("train")
    train_bytes = val_bytes = data.image_size**2 * 3
    if augmenter.needs_photos:
        canvas = Canvas.around(dataset.photos_of(stored), preprocessing, augmenter.smallest_area)
        train_bytes = math.prod(canvas.shape)
    planes = 3 + target.bytes_per_pixel + bool(config.model.segmenter)
    train_bytes, val_bytes = (size * planes // 3 for size in (train_bytes, val_bytes))
    if on_features:
        features = jax.eval_shape(network.pooled_features, network.shapes, network.example())
        train_bytes = val_bytes = features.size * features.dtype.itemsize
    data_bytes = len(stored) * train_bytes + len(dataset.array_samples("val")) * val_bytes
    augment_on, resident = _data_path(config, platform, data_bytes)

    epochs, cause = count_epochs(config, sizes, len(dataset.samples_in("train")))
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
        start = f"Starting from {initial.name}. The first epoch solves for a new head."
        placement = placement if epochs > 1 else "No other weight is trained."
    notes = [
        note
        for note in (
            sizes and auto_size.told(sizes, dataset),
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
        task=task,
        target=target,
        loss=task.training_loss(dataset, loss_options),
        network=network,
        augmenter=augmenter,
        canvas=canvas,
        train_rows=np.flatnonzero([s.split == "train" for s in stored]).astype(np.int32),
        initial=initial,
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


def _check_metrics(config: Config, task: Task) -> None:
    train, known = config.train, metrics.ranking(task)
    for key, name in {"select_by": train.select_by or "loss", "watch": train.watch}.items():
        if name not in known:
            raise UserError(f"train.{key}={name} is not a metric. {suggestion(name, known)}")


def _check_solvable(config: Config, task: Task) -> None:
    model = config.model
    is_plain = model.pooling == "moments" and not model.hidden and not model.segmenter
    if config.train.solve_head and not (
        isinstance(task, SolvesHead) and model.pretrained and is_plain
    ):
        raise UserError(
            "train.solve_head is for a classifier with model.pretrained, model.pooling=moments, "
            "and no model.hidden or model.segmenter. Set those so, or train.solve_head=false."
        )


def _fit(config: Config, target: Target) -> str:
    fit = config.data.fit
    if target.cropping is Cropping.ALWAYS and not config.model.segmenter:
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
