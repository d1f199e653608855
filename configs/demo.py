"""Trains a small classifier on generated leaves. It needs no data and no network.

    python launch.py --config configs/demo.py

The leaves are drawn by plantjax, so the score shows only that the installation works.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.data.path = "generated:leaves"
    config.data.image_size = 64
    config.model.name = "small_cnn"

    config.augment.crop = 0.4  # A smaller crop could miss every lesion.
    config.augment.horizontal_flip = 0.5
    config.augment.brightness = 0.2
    config.augment.contrast = 0.2

    config.train.epochs = 8
    config.optim.learning_rate = 0.05
    config.optim.decay_epochs = 6
    return config
