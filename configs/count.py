"""Our best recipe for counting leaves in your own photos. It needs only photos and counts.

    python launch.py --config configs/count.py --config.data.path=DIR

Its test MSE is 0.50 on an unseen KOMATSUNA plant; see docs/best-recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.task = "count"
    config.data.image_size = 224
    config.data.test_views = "flips"
    config.model.name = "resnet18"
    config.model.pretrained = "imagenet"
    config.model.depth = 4
    config.model.freeze = "1"
    config.model.keep_statistics = True  # A small batch's statistics vary with plant size.

    # Crop and rotation zoom out and shift, so that the model cannot count by the plant's size.
    config.augment.crop = 0.8
    config.augment.rotation = 45
    config.augment.horizontal_flip = 0.5
    config.augment.vertical_flip = 0.5
    config.augment.transpose = 0.5
    config.augment.brightness = 0.4
    config.augment.contrast = 0.4
    config.augment.saturation = 0.2

    config.train.epochs = 24
    config.train.least_steps = 600
    config.train.batch_size = 8
    config.train.select_by = "loss"  # Less noisy than the MSE of rounded counts.
    config.optim.name = "adamw"
    config.optim.learning_rate = 0.0003
    config.optim.weight_decay = 0.01
    config.optim.schedule = "one_cycle"
    return config
