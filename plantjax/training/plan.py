"""Settles a config's `auto` values for this data and this machine, before anything is compiled."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence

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
from plantjax.models import kernels
from plantjax.models.network import Network
from plantjax.runs.manifest import Manifest
from plantjax.tasks import TASKS, metrics
from plantjax.tasks.capabilities import SolvesHead
from plantjax.tasks.losses import Loss
from plantjax.tasks.task import Task
from plantjax.training import auto_size, resizing, step, unused_keys
from plantjax.training.batch_order import Shuffled
from plantjax.training.feed import Batch
from plantjax.training.initial_weights import Arrays, InitialWeights

_MIN_SIDE = 8


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config  # With the `chosen` values filled in.
    chosen: Mapping[str, int]  # For the keys that the config left at 0.
    platform: Platform
    task: Task
    target: Target
    loss: Loss  # What the optimizer minimises.
    network: Network
    augmenter: Augmenter
    canvas: Canvas | None  # For whole photos. None where training takes validation's views.
    train_rows: np.ndarray  # int32: which rows of the training arrays are trained on.
    initial: InitialWeights
    pretrained: Arrays  # The initial weights that fit the network.
    trains_on_features: bool
    devices: devices.Devices
    epochs: int
    precision: str
    augment_on: str
    resident: bool  # Whether the arrays stay on the devices.
    decoded_bytes: int  # Of the training and validation arrays.
    notes: Sequence[str] = ()  # What the run prints about these choices.

    @property
    def takes_steps(self) -> bool:
        """Whether it takes gradient steps, and does not only solve for a head."""
        return unused_keys.takes_steps(self.config, self.epochs)

    @property
    def batch_order(self) -> Shuffled:
        return Shuffled(len(self.train_rows), self.config.train.batch_size, self.config.seed)

    @property
    def gradient_steps(self) -> range:
        return unused_keys.gradient_steps(self.config, self.epochs, len(self.train_rows))

    @functools.cached_property
    def size_schedule(self) -> resizing.SizeSchedule:
        sizes = *self.config.train.image_sizes, self.config.data.image_size
        return resizing.SizeSchedule(sizes, self.gradient_steps)

    @functools.cached_property
    def host_augmentation(self) -> Callable[[int, Batch], Batch] | None:
        """Augments a step's batch, unless the device does. Its users share its compilations."""
        if not (self.takes_steps and self.augmenter.is_enabled and self.augment_on == "host"):
            return None
        by_size = {
            size: step.host_augmentation(
                self.augmenter.resized(size), self.target, self.config.seed
            )
            for size in self.size_schedule.sizes
        }
        return lambda number, batch: by_size[self.size_schedule(number)](number, batch)


def make(
    config: Config,
    dataset: Dataset,
    platform: Platform,
    initial: InitialWeights,
    stored: Manifest | None = None,
) -> Plan:
    """A resumed run keeps its `stored` task, sizes and precision, whatever this device prefers."""
    sizes = stored.chosen if stored else auto_size.choose(config, dataset, platform)
    config = values.replaced(config, sizes)
    if config.data.image_size < _MIN_SIDE:
        raise UserError(f"data.image_size={config.data.image_size} is too small; use 8 or more.")
    loss_options, target = build.loss_options(config), dataset.target
    task = stored.build_task() if stored else TASKS[config.task].from_dataset(dataset, loss_options)
    _check_metrics(config, task)
    _check_solvable(config, task)

    precision = stored.devices["precision"] if stored else config.train.precision
    precision = platform.precision if precision == "auto" else precision
    platform = dataclasses.replace(platform, deterministic=config.train.deterministic)
    network = build.network(config, task, jnp.dtype(precision), kernels.for_platform(platform))
    pretrained, weights_note = initial.for_network(network, task.classes)

    data, fit = config.data, _fit(config, target)
    preprocessing = Preprocessing(
        data.image_size, data.view_fraction, *initial.normalisation, fit, dataset.reading
    )
    resizing.check_sizes(config, network, task)
    resized_to = data.image_size if set(config.train.image_sizes) - {data.image_size} else 0
    augmenter = Augmenter(config.augment, preprocessing, target.cropping, resized_to)
    _check_mixing(config, augmenter)
    on_features = (
        network.is_backbone_frozen and not augmenter.is_enabled and not config.model.segmenter
    )
    mesh, devices_note = _choose_devices(config, platform, network, on_features)

    canvas, samples = None, dataset.array_samples("train")
    if augmenter.needs_whole_photos:
        canvas = Canvas.for_photos(
            dataset.photos_of(samples), preprocessing, augmenter.min_crop_area
        )
    data_bytes = _data_bytes(config, dataset, canvas, network if on_features else None)
    augment_on, resident = _placement(config, platform, data_bytes)
    epochs, epochs_key = count_epochs(config, sizes, len(dataset.samples_in("train")))
    plan = Plan(
        config=config,
        chosen=sizes,
        platform=platform,
        task=task,
        target=target,
        loss=task.training_loss(dataset, loss_options),
        network=network,
        augmenter=augmenter,
        canvas=canvas,
        train_rows=np.flatnonzero([s.split == "train" for s in samples]).astype(np.int32),
        initial=initial,
        pretrained=pretrained,
        trains_on_features=on_features,
        devices=mesh,
        epochs=epochs,
        precision=precision,
        augment_on=augment_on,
        resident=resident,
        decoded_bytes=data_bytes,
    )
    _check_accumulation(plan)
    if config.train.solve_head:
        weights_note = f"Starting from {initial.name}. The first epoch solves for a new head."
    notes = [
        auto_size.note(sizes, dataset) if sizes else "",
        devices_note,
        weights_note,
        _placement_note(plan) if plan.takes_steps else "No other weight is trained.",
        f"Training for {epochs} epochs, by {epochs_key}." if epochs != config.train.epochs else "",
        _cut_off_note(dataset, preprocessing),
        _average_note(plan),
    ]
    return dataclasses.replace(plan, notes=list(filter(None, notes)))


def count_epochs(config: Config, chosen: Collection[str], photos: int) -> tuple[int, str]:
    """The epochs for that many training photos, and the key by which they may differ."""
    train = config.train
    scaled = max(round(train.epochs * (1 if "train.epochs" in chosen else train.effort)), 1)
    minimum = math.ceil(train.least_steps * train.effort / math.ceil(photos / train.batch_size))
    return max(scaled, minimum), "train.least_steps" if minimum > scaled else "train.effort"


def _choose_devices(
    config: Config, platform: Platform, network: Network, on_features: bool
) -> tuple[devices.Devices, str]:
    batch_size = config.train.batch_size
    flops = functools.cache(network.training_flops)  # Traced only if there is a choice to make.

    def is_worthwhile(count: int) -> bool:
        return not on_features and devices.is_worthwhile(
            count, platform, batch_size, flops(), network.trainable_count()
        )

    return devices.choose(config.train.devices, batch_size, is_worthwhile)


def _data_bytes(
    config: Config, dataset: Dataset, canvas: Canvas | None, frozen: Network | None
) -> int:
    """The size of the training and validation arrays: pixels, or a `frozen` backbone's features."""
    train, val = (len(dataset.array_samples(split)) for split in ("train", "val"))
    if frozen:
        features = jax.eval_shape(frozen.pooled_features, frozen.shapes, frozen.input_spec())
        return (train + val) * features.size * features.dtype.itemsize
    view = config.data.image_size**2
    pixels = train * (math.prod(canvas.shape[:2]) if canvas else view) + val * view
    return pixels * (3 + dataset.target.bytes_per_pixel + bool(config.model.segmenter))


def _placement_note(plan: Plan) -> str:
    parameters = plan.network.parameter_count()
    frozen = parameters - plan.network.trainable_count()
    return (
        f"{plan.config.model.name} has {parameters:,} parameters"
        + (f", {frozen:,} of them frozen. " if frozen else ". ")
        + (
            "Its features are computed once. They"
            if plan.trains_on_features
            else "The decoded photos"
        )
        + f" ({plan.decoded_bytes / 1e9:.2f} GB) are {'resident' if plan.resident else 'streamed'}"
        + (f", and augmented on the {plan.augment_on}." if plan.augmenter.is_enabled else ".")
    )


def _check_metrics(config: Config, task: Task) -> None:
    train, known = config.train, metrics.ranking(task)
    headline, first = next(iter(task.metrics.items()))
    if not (first.range and first.better):
        raise UserError(
            f"The task's first metric, {headline}, is its headline. Give it a range, and make it "
            "better when HIGHER or LOWER."
        )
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


def _check_mixing(config: Config, augmenter: Augmenter) -> None:
    for name in augmenter.mixes:
        if augmenter.cropping is not Cropping.ALWAYS:
            raise UserError(
                f"augment.{name} mixes labels that hold for every part of a photo, so it is not "
                f"for task={config.task}. Set it to 0."
            )
        if config.train.batch_size < 2:
            raise UserError(f"augment.{name} needs a train.batch_size of 2 or more.")


def _check_accumulation(plan: Plan) -> None:
    batches, per_epoch = plan.config.train.accumulation_steps, plan.batch_order.steps
    if plan.takes_steps and batches > per_epoch:
        raise UserError(
            f"train.accumulation_steps={batches} is more than an epoch's {per_epoch} "
            "batches, so some epochs would make no update. Lower it, or train.batch_size."
        )


def _fit(config: Config, target: Target) -> str:
    fit = config.data.fit
    if target.cropping is Cropping.ALWAYS and not config.model.segmenter:
        return "crop" if fit == "auto" else fit
    if fit not in ("auto", "squash"):
        raise UserError(f"data.fit={fit} would cut off parts of a plant. Set it to squash.")
    return "squash"


def _cut_off_note(dataset: Dataset, preprocessing: Preprocessing) -> str:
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


def _average_note(plan: Plan) -> str:
    if not unused_keys.is_average_capped(plan.config, plan.epochs, len(plan.train_rows)):
        return ""
    return (
        f"The run is too short to reach train.ema_decay={plan.config.train.ema_decay}, so its "
        "average spans about the last tenth of the steps."
    )


def _placement(config: Config, platform: Platform, data_bytes: int) -> tuple[str, bool]:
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
