"""Our best recipe for segmenting your own photos.

    python launch.py --config configs/segment.py --config.data.path=DIR

For thin stems or small plants, raise data.image_size. Its test IoU is 0.969 on apple leaves; see
docs/best-recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.task = "segment"
    config.data.image_size = 128
    config.model.name = "unet_resnet18"
    config.model.pretrained = "imagenet"
    config.model.depth = 3
    config.model.freeze = "backbone"

    config.augment.horizontal_flip = 0.5
    config.augment.vertical_flip = 0.5
    config.augment.transpose = 0.5
    config.augment.brightness = 0.2
    config.augment.contrast = 0.2

    config.train.epochs = 12
    config.train.least_steps = 200
    config.train.batch_size = 8
    config.optim.name = "adamw"
    config.optim.learning_rate = 0.01
    config.optim.weight_decay = 0.01
    config.optim.schedule = "one_cycle"
    return config
