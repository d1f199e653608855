"""Crop versus weed: a small head on a frozen ImageNet Xception, after an Eden Library notebook.

    python launch.py --config configs/eden_xception.py --config.data.folders=TOMATO,NIGHTSHADE

data.path works too. There is no augmentation, so the backbone's features are computed only once.
Published result: micro-F1 1.0, which equals accuracy. Ours: 100% of 48 test photos on a stand-in,
two DeepWeeds species (model.name=resnet34); see docs/recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.data.image_size = 224
    config.data.fit = "squash"
    config.data.test_fraction = 0.15
    config.data.val_fraction = 0.1275  # 15% of the photos left after the test split.

    config.model.name = "xception"
    config.model.pretrained = "imagenet"  # timm/legacy_xception.tf_in1k, with pixels in [-1, 1].
    config.model.freeze = "backbone"
    config.model.pooling = "flatten"
    config.model.hidden = (100,)
    config.model.dropout = 0.5

    config.train.epochs = 50
    config.train.batch_size = 48
    config.train.select_by = "accuracy"
    config.train.watch = "loss"
    config.train.patience_epochs = 10
    config.optim.name = "adam"
    config.optim.learning_rate = 0.001
    config.optim.schedule = "plateau"
    config.optim.plateau_epochs = 5
    config.optim.decay_factor = 0.25
    config.optim.least_learning_rate = 1e-6
    return config
