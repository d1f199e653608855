"""Trains a segmenter and then a counter on generated rosettes. It needs no data and no network.

    python launch.py --config configs/demo_count.py

The rosettes are drawn by plantjax, so the score shows only that the installation works.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.task = "count"
    config.data.path = "generated:rosettes"
    config.data.image_size = 96
    config.model.name = "small_cnn"
    config.model.segmenter = "demo_segment"

    config.augment.horizontal_flip = 0.5
    config.augment.vertical_flip = 0.5
    config.augment.transpose = 0.5

    config.train.epochs = 25
    config.train.batch_size = 16
    config.optim.name = "adam"
    config.optim.learning_rate = 0.01
    config.optim.schedule = "one_cycle"
    return config
