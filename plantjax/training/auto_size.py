"""Chooses the resolution, batch and epochs that a config leaves at 0, by data and device."""

import math
from collections.abc import Mapping

import numpy as np

from plantjax.config import values
from plantjax.config.schema import Config
from plantjax.core.hardware import Platform
from plantjax.data.dataset import Dataset

KEYS = ("data.image_size", "train.batch_size", "train.epochs")
_SIDE_MULTIPLE = 32
_MIN_SIDE, _MAX_SIDE = 128, 1024
_MAX_DOWNSCALE = 4.5  # A lesion then needs about 30 px across to be seen.
_MIN_BATCH, _USUAL_BATCH = 4, 32
_MIN_STEPS_PER_EPOCH = 100  # A batch grows past the usual one only while this many remain.
_PASSES_PER_EPOCH = 3  # What an epoch of gradient steps costs, in forward passes.
_MAX_EPOCHS = 30
_MIN_PASSES_TO_TUNE = 0.1  # If the budget affords less, fine-tuning would take hours.
# Assumed and not measured: fine-tuning fits noise on few photos, and should pay on many.
_MIN_PHOTOS_TO_TUNE, _TUNING_RAMP = 500, (3000, 10_000)


def choose(config: Config, data: Dataset, platform: Platform) -> dict[str, int]:
    """A value for each such key. They are the same for every seed and fold.

    The effort goes into resolution first, and what is left of it into fine-tuning.
    """
    photos, effort, large = len(data.array_samples("train")), config.train.effort, _large_side(data)
    pixels = platform.pixels_per_run * effort / photos
    # Speed alone never takes a large photo below the size that its small details need.
    min_side = max(large / _MAX_DOWNSCALE, _MIN_SIDE) * min(effort, 1) ** 0.5
    side = min(max(math.sqrt(pixels), min_side), large, _MAX_SIDE)
    rounded = _SIDE_MULTIPLE * max(math.floor(side / _SIDE_MULTIPLE + 0.25), 2)
    size = config.data.image_size or rounded

    passes, tuning = pixels / size**2, platform.min_epochs * effort
    if config.train.solve_head:
        tuning *= np.interp(photos, _TUNING_RAMP, (0, 1)) * (passes > _MIN_PASSES_TO_TUNE)
    spare = (passes - 1) / _PASSES_PER_EPOCH if photos >= _MIN_PHOTOS_TO_TUNE else 0
    tuning = min(int(max(tuning, spare)), _MAX_EPOCHS)
    batch = 2 ** round(math.log2(platform.pixels_per_batch / size**2))
    largest = min(platform.largest_batch, photos / _MIN_STEPS_PER_EPOCH)
    while batch > max(largest, _USUAL_BATCH):
        batch //= 2
    chosen = {
        "data.image_size": size,
        "train.batch_size": max(batch, _MIN_BATCH),
        "train.epochs": max(config.train.solve_head + tuning, 1),
    }
    given = values.flat(config)
    return {key: chosen[key] for key in KEYS if not given[key]}


def note(chosen: Mapping[str, int], data: Dataset) -> str:
    text = (
        f"Chose {values.as_text(chosen)} for this data and device; train.effort trades time for "
        "accuracy."
    )
    reduction = _large_side(data) / chosen.get("data.image_size", math.inf)
    if reduction > 1.25 * _MAX_DOWNSCALE:
        text += (
            f" Large photos shrink {reduction:.0f} times, so details under {7 * reduction:.0f} px "
            "may be lost. If they matter, raise data.image_size."
        )
    return text


def _large_side(data: Dataset) -> float:
    """The long side of the larger photos. A few panoramas do not count."""
    sides = [max(photo.size) for photo in data.photos_of(data.array_samples("train"))]
    return float(np.percentile(sides, 90))
