"""Trains a small U-Net on generated rosettes. It needs no data and no network.

    python launch.py --config configs/demo_segment.py

The rosettes are drawn by plantjax, so the score shows only that the installation works.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.task = "segment"
    config.data.path = "generated:rosettes"
    config.data.image_size = 64
    config.model.name = "unet"
    config.model.width = 8
    config.model.depth = 2

    config.augment.horizontal_flip = 0.5
    config.augment.vertical_flip = 0.5

    config.train.epochs = 4
    config.train.batch_size = 8
    config.optim.name = "adam"
    config.optim.learning_rate = 0.01
    config.optim.schedule = "one_cycle"
    return config
