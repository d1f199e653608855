"""BN-AlexNet on PlantVillage from scratch, after Sasank Chilamkurthy's Torch tutorial.

    python launch.py --config configs/plantvillage_alexnet.py [--config.data.path=DIR]

Without data.path, it downloads the authors' release of PlantVillage.
Published result: F-score 0.99 on the challenge's own test set. Ours: macro F1 0.927 on 27 classes
split by leaf, on a tenth of the schedule (train.epochs=12, optim.decay_epochs=3); see
docs/recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.data.path = "release:plantvillage"
    config.data.image_size = 224
    config.data.test_views = "ten_crop"
    config.model.name = "alexnet"

    config.augment.crop = 0.92  # Keeps 8% to 100% of the area.
    config.augment.brightness = 0.4
    config.augment.contrast = 0.4
    config.augment.saturation = 0.4
    config.augment.lighting = 0.1
    config.augment.horizontal_flip = 0.5

    config.train.epochs = 120
    config.train.batch_size = 32
    config.optim.learning_rate = 0.01
    config.optim.momentum = 0.9
    config.optim.nesterov = True
    config.optim.weight_decay = 0.0
    config.optim.decay_epochs = 30
    config.optim.decay_factor = 0.1
    return config
