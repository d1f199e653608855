"""Our best recipe for counting leaves in your own photos. It needs only photos and counts.

    python launch.py --config configs/count.py --config.data.path=DIR

docs/recipes.md has its results.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.task = "count"
    config.data.image_size = 192
    config.data.test_views = "flips"
    config.model.name = "resnet18"
    config.model.pretrained = "imagenet"

    config.augment.horizontal_flip = 0.5
    config.augment.vertical_flip = 0.5
    config.augment.transpose = 0.5
    config.augment.brightness = 0.2
    config.augment.contrast = 0.2
    config.augment.saturation = 0.2

    config.train.epochs = 20
    config.train.batch_size = 16
    config.train.select_by = "loss"
    config.optim.name = "adamw"
    config.optim.learning_rate = 0.001
    config.optim.weight_decay = 0.01
    config.optim.schedule = "one_cycle"
    return config
