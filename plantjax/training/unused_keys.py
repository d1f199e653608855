"""Which config keys have no effect on a run, given its other keys and its data."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from plantjax.augment import AUGMENTATIONS, CLAMP
from plantjax.config import build, values
from plantjax.config.schema import Config
from plantjax.data.index import Sample
from plantjax.data.targets import Format
from plantjax.models.kernels import XLA_KERNELS
from plantjax.runs.manifest import Manifest
from plantjax.tasks import TASKS
from plantjax.tasks.capabilities import Segmenter
from plantjax.training.batch_order import Shuffled
from plantjax.training.optim import Averaging, is_hidden_dense

_FOR_STEPS = (
    *("seed", "optim.", "augment.", "data.augment_on", "data.placement", "model.dropout"),
    *("model.freeze", "model.keep_statistics", "train.batch_size", "train.label_smoothing"),
    *("train.select_by", "train.watch", "train.patience_epochs"),
    *("train.accumulation_steps", "train.ema_decay", "train.image_sizes"),
)
# These affect the model only through the epochs, the rate's drops, the precision and the split.
_INDIRECT = {
    *("train.epochs", "train.effort", "train.least_steps", "optim.decay_epochs", "train.precision"),
    *("data.groups", "data.find_copies", "data.split_seed", "data.val_fraction"),
    *("data.test_fraction", "data.val_per_class", "data.test_per_class"),
    *("train.keep_best", "train.checkpoint_seconds", "train.tensorboard"),
}
_Reason = tuple[str | tuple[str, ...], str]  # Prefixes of keys, and why those have no effect.


@dataclasses.dataclass(frozen=True)
class EffectiveConfig:
    """The part of a config that affects a run. Equal `values` train the same model."""

    values: dict[str, Any]  # Keys by dotted name, and what the indirect ones lead to.
    unused: dict[str, str]  # Each other key, with the reason.


def takes_steps(config: Config, epochs: int) -> bool:
    return epochs > config.train.solve_head


def gradient_steps(config: Config, epochs: int, photos: int) -> range:
    """A solved head counts as the first epoch, and takes its steps' numbers."""
    per_epoch = Shuffled(photos, config.train.batch_size, config.seed).steps
    return range(per_epoch if config.train.solve_head else 0, per_epoch * epochs)


def of_run(manifest: Manifest, epochs: int, samples: Sequence[Sample]) -> EffectiveConfig:
    flat, unused = values.flat(manifest.config), dict[str, str]()
    reasons = (
        *_in_training(manifest.config, epochs),
        *_in_optimizer(manifest.config, epochs),
        *_in_muon(manifest, epochs),
        *_in_data(manifest, samples),
    )
    for prefixes, reason in reasons:
        unused = {key: reason for key in flat if key.startswith(prefixes)} | unused
    split = sorted((sample.file, sample.split, sample.leak) for sample in samples)
    outcomes = {
        "epochs": epochs,
        "drops": list(_drops(manifest.config, epochs)),
        "precision": manifest.devices["precision"],
        "split": hashlib.sha256(ascii(split).encode()).hexdigest(),
    }
    used = {key: flat[key] for key in flat.keys() - unused.keys() - _INDIRECT}
    if is_average_capped(manifest.config, epochs, sum(s.split == "train" for s in samples)):
        used["train.ema_decay"] = "capped"  # All such decays give the same average.
    return EffectiveConfig(used | outcomes, unused)


def is_average_capped(config: Config, epochs: int, photos: int) -> bool:
    """Whether a run on that many training photos is too short to reach `train.ema_decay`."""
    steps = len(gradient_steps(config, epochs, photos))
    averaging = Averaging(config.train.ema_decay, config.train.accumulation_steps)
    return steps > 0 and averaging.is_capped(steps)


def _drops(config: Config, epochs: int) -> range:
    """The epochs after which the schedule `step` lowers the rate."""
    is_enabled = config.optim.schedule == "step" and takes_steps(config, epochs)
    every = config.optim.decay_epochs
    return range(every, epochs, every) if is_enabled and every else range(0)


def _in_training(config: Config, epochs: int) -> Iterator[_Reason]:
    train = config.train
    if not takes_steps(config, epochs):
        reason = (
            "the run only solves for a head in closed form, and takes no gradient step "
            "(with train.epochs=2 or more it would fine-tune)"
        )
        yield _FOR_STEPS, reason
    if not issubclass(TASKS[config.task], Segmenter):
        yield "train.mask_loss", "it is for segmenters"
    elif train.mask_loss == "dice":
        yield ("train.label_smoothing", "train.class_weighting"), "train.mask_loss is dice"
    if config.optim.schedule != "plateau" and not train.patience_epochs:
        yield "train.watch", "neither early stopping nor optim.schedule=plateau is on"
    if set(train.image_sizes) == {config.data.image_size}:
        yield "train.image_sizes", "they are all data.image_size"
    if config.model.pretrained:
        yield "model.normalisation", "pretrained weights bring their own"
    colour = (name for name, entry in AUGMENTATIONS.items() if entry.stage == "colour")
    if not any(map(config.augment.get, colour)):
        yield f"augment.{CLAMP}", "no colour is changed"


def _in_optimizer(config: Config, epochs: int) -> Iterator[_Reason]:
    optim, schedule = config.optim, f"optim.schedule is {config.optim.schedule}"
    if optim.name != "sgd" or not optim.momentum:
        yield "optim.nesterov", "it is for SGD with momentum"
    if optim.schedule != "plateau":
        yield ("optim.plateau_epochs", "optim.least_learning_rate"), schedule
    if optim.schedule != "step":
        yield "optim.decay_epochs", schedule
    if optim.schedule not in ("step", "plateau"):
        yield "optim.decay_factor", schedule
    if optim.schedule == "step" and not _drops(config, epochs):
        reason = f"the rate does not drop within the run's {epochs} epochs"
        yield "optim.decay_factor", reason
        if optim.decay_epochs:
            yield "optim.decay_epochs", reason


def _in_muon(manifest: Manifest, epochs: int) -> Iterator[_Reason]:
    if manifest.config.optim.name != "muon":
        yield "optim.muon_dense", "it is for Muon"
    elif takes_steps(manifest.config, epochs):
        network = build.network(manifest.config, manifest.build_task(), "float32", XLA_KERNELS)
        params = network.trainable_params(network.shapes)
        if not any(itertools.starmap(is_hidden_dense, params.items())):
            yield "optim.muon_dense", "the model trains no hidden dense layer"


def _in_data(manifest: Manifest, samples: Sequence[Sample]) -> Iterator[_Reason]:
    config, data = manifest.config, manifest.config.data
    if (fit := manifest.preprocessing.fit) != "crop":
        yield "data.view_fraction", f"data.fit is {fit}"
    reads_masks = Format.MASK in TASKS[config.task].target_type.formats
    if not reads_masks and not config.model.segmenter:
        yield "data.mask_", "the run reads no masks"
    if manifest.data.get("table") == "" and not reads_masks:
        yield ("data.file_column", "data.target_column", "data.split_column"), "there is no table"
    given = {sample.split for sample in samples if sample.split == sample.given_split}
    for split in ("val", "test"):
        if split in given:
            yield f"data.{split}_per_class", f"the data has its own {split} split"
            yield f"data.{split}_fraction", f"the data has its own {split} split"
        elif getattr(data, f"{split}_per_class"):
            yield f"data.{split}_fraction", f"data.{split}_per_class is set"
    if given >= {"val", "test"} and not data.folds:
        yield "data.split_seed", "the data has its own splits"
