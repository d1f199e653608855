"""Early apple scab: an ImageNet ResNet-34, fine-tuned at 512 px, after a tutorial on eAppleScab.

    python launch.py --config configs/apple_scab_resnet34.py --config.data.path=DIR
    python launch.py explain RUN --split test --out maps

Add --config.model.freeze=backbone to train only the head. Published result: 98.96% test accuracy.
Ours: 100% of 50 test photos on a stand-in, PlantVillage's scab and healthy apple leaves
(data.image_size=256, train.epochs=25); see docs/recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.data.image_size = 512  # Early lesions vanish at 224.
    config.data.fit = "squash"
    config.data.test_per_class = 64
    config.data.val_fraction = 0.15  # Of the photos left after the test split.
    config.model.name = "resnet34"
    config.model.pretrained = "imagenet"  # timm/resnet34.tv_in1k

    config.augment.horizontal_flip = 0.5
    config.augment.vertical_flip = 0.5
    config.augment.rotation = 35
    config.augment.brightness = 0.4
    config.augment.contrast = 0.4
    config.augment.saturation = 0.4
    config.augment.clamp = True
    config.augment.blur = 1.0  # Sigma 0.5 to 1.5.
    config.augment.sharpness = 0.5

    config.train.epochs = 50
    config.train.batch_size = 16
    config.train.select_by = "loss"
    config.optim.learning_rate = 0.0005
    config.optim.momentum = 0.9
    config.optim.nesterov = False
    config.optim.schedule = "constant"
    return config
