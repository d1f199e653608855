"""ResNet-34 on PlantVillage from scratch: the AlexNet recipe at ten times the learning rate.

    python launch.py --config configs/plantvillage_resnet34.py [--config.data.path=DIR]

Without data.path, it downloads the authors' release of PlantVillage.
Published result: F-score 0.99 on the challenge's own test set. Ours: macro F1 0.663 on 27 classes
split by leaf, at half the size and on a tenth of the schedule (data.image_size=112,
train.epochs=12, optim.decay_epochs=3); see docs/recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.load_config("plantvillage_alexnet")
    config.model.name = "resnet34"
    config.optim.learning_rate = 0.1
    return config
