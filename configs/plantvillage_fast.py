"""Our best recipe for PlantVillage from scratch: a small CNN, Muon and a one-cycle schedule.

    python launch.py --config configs/plantvillage_fast.py [--config.data.path=DIR]

Without data.path, it downloads the photos.
On 27 classes split by leaf, as a mean over three splits, its test accuracy is 98.3% and its macro
F1 0.982, in 12 minutes on two AVX2 cores. With train.effort=0.4 they are 97.6% and 0.975, in 5.
docs/best-recipes.md has the details, and settings for a GPU.
"""

from typing import Any

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.data.path = "release:plantvillage"
    config.data.image_size = 96
    config.data.fit = "squash"
    config.data.test_views = "flips"
    config.model.name = "leafnet"

    config.augment.horizontal_flip = 0.5
    config.augment.vertical_flip = 0.5
    config.augment.transpose = 0.5

    config.train.epochs = 10
    config.train.batch_size = 64
    config.train.label_smoothing = 0.1
    config.optim.name = "muon"
    config.optim.learning_rate = 0.01
    config.optim.weight_decay = 0.05
    config.optim.schedule = "one_cycle"
    return config


def get_sweeps() -> dict[str, Any]:
    """For the study in docs/ablations.md."""
    no_flips = {"augment.horizontal_flip": 0, "augment.vertical_flip": 0, "augment.transpose": 0}
    return {
        "parts": {
            "AdamW": {"optim.name": "adamw"},
            "AdamW at 0.003": {"optim.name": "adamw", "optim.learning_rate": 0.003},
            "no flips": no_flips | {"data.test_views": "centre"},
            "no quarter turns": {"augment.transpose": 0},
            "no label smoothing": {"train.label_smoothing": 0},
            "no weight decay": {"optim.weight_decay": 0},
            "constant rate": {"optim.schedule": "constant"},
            "moments pooling": {"model.pooling": "moments"},
            "mixup": {"augment.mixup": 0.2},
            "CutMix": {"augment.cutmix": 1},
            "random erasing": {"augment.erasing": 0.25},
            "EMA": {"train.ema_decay": 0.98},
            "progressive resizing": {"train.image_sizes": (64,)},
        }
    }
