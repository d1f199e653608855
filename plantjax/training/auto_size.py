"""Chooses the resolution, batch and epochs that a config leaves at 0, by data and device."""

import math
from collections.abc import Mapping

import numpy as np

from plantjax.config import values
from plantjax.config.schema import Config
from plantjax.core.hardware import Platform
from plantjax.data.dataset import Dataset

KEYS = ("data.image_size", "train.batch_size", "train.epochs")
_MULTIPLE = 32
_SIDES = 128, 1024
_MOST_REDUCTION = 4.5  # A lesion then needs about 30 px across to be seen.
_BATCHES = 4, 32
_PASSES_PER_EPOCH = 3  # What gradient steps cost, in forward passes.
_MOST_EPOCHS = 30
_FAR_OVER_BUDGET = 0.1  # Many large photos afford this share of a pass, and take hours to tune on.
# In photos, assumed and not measured: with few, fine-tuning fits noise; with many, it should pay.
_NEVER_TUNED, _RAMP = 500, (3000, 10_000)


def choose(config: Config, data: Dataset, platform: Platform) -> dict[str, int]:
    """By key. It is the same for every seed and fold.

    The effort goes into resolution first, and what is left of it into fine-tuning.
    """
    photos, effort, large = len(data.array_samples("train")), config.train.effort, _large_side(data)
    pixels = platform.pixels_per_run * effort / photos
    # Speed alone never takes a large photo below the size that its small details need.
    least = max(large / _MOST_REDUCTION, _SIDES[0]) * min(effort, 1) ** 0.5
    side = min(max(math.sqrt(pixels), least), large, _SIDES[1])
    size = config.data.image_size or _MULTIPLE * max(math.floor(side / _MULTIPLE + 0.25), 2)

    passes, tuning = pixels / size**2, platform.least_epochs * effort
    if config.train.solve_head:
        tuning *= np.interp(photos, _RAMP, (0, 1)) * (passes > _FAR_OVER_BUDGET)
    spare = (passes - 1) / _PASSES_PER_EPOCH if photos >= _NEVER_TUNED else 0
    tuning = min(int(max(tuning, spare)), _MOST_EPOCHS)
    batch = 2 ** round(math.log2(platform.pixels_per_batch / size**2))
    chosen = {
        "data.image_size": size,
        "train.batch_size": min(max(batch, _BATCHES[0]), _BATCHES[1]),
        "train.epochs": max(config.train.solve_head + tuning, 1),
    }
    given = values.flat(config)
    return {key: chosen[key] for key in KEYS if not given[key]}


def told(chosen: Mapping[str, int], data: Dataset) -> str:
    said = (
        f"Chose {values.as_text(chosen)} for this data and device; train.effort trades time for "
        "accuracy."
    )
    reduction = _large_side(data) / chosen.get("data.image_size", math.inf)
    if reduction > 1.25 * _MOST_REDUCTION:
        said += (
            f" Large photos shrink {reduction:.0f} times, so details under {7 * reduction:.0f} px "
            "may be lost. If they matter, raise data.image_size."
        )
    return said


def _large_side(data: Dataset) -> float:
    """The long side of the larger photos. A few panoramas do not count."""
    sides = [max(photo.size) for photo in data.photos_of(data.array_samples("train"))]
    return float(np.percentile(sides, 90))
