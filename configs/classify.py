"""Our best recipe for classifying your own photos. It needs only data.path.

    python launch.py --config configs/classify.py --config.data.path=DIR [--config.train.effort=4]

It fits a linear head in closed form on features from the early stages of a pretrained ResNet. With
enough photos or train.effort, it then fine-tunes. Its test accuracy is 96.1% on iBean and 95.2% on
a PlantVillage subset, where 11 of the 861 test photos leak; see docs/best-recipes.md.
"""

from typing import Any

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.data.image_size = 0  # These three are chosen from the data and the device.
    config.train.batch_size = 0
    config.train.epochs = 0
    config.data.fit = "squash"  # A centre crop could cut off a lesion at the edge.
    config.data.test_views = "flips"

    config.model.name = "resnet18"
    config.model.pretrained = "imagenet"
    config.model.depth = 4  # Drops the last stage, which encodes objects rather than textures.
    config.model.pooling = "moments"
    config.model.freeze = "2"
    config.model.keep_statistics = True  # Batch statistics would shift the fitted head's inputs.

    config.augment.horizontal_flip = 0.5
    config.augment.vertical_flip = 0.5
    config.augment.transpose = 0.5

    config.train.solve_head = True
    config.optim.name = "muon"
    config.optim.learning_rate = 0.0003
    config.optim.schedule = "one_cycle"
    return config


def get_sweeps() -> dict[str, Any]:
    frozen = {f"augment.{name}": 0 for name in ("horizontal_flip", "vertical_flip", "transpose")}
    frozen |= {"train.solve_head": False, "train.epochs": 30}
    probe = {"model.freeze": "backbone", "optim.name": "adamw", "optim.learning_rate": 0.01}
    return {
        "parts": {
            "with the last stage": {"model.depth": 5},
            "ResNet-34": {"model.name": "resnet34"},
            "two epochs of fine-tuning": {"train.epochs": 3},
            "the usual linear probe": frozen | probe | {"model.depth": 5, "model.pooling": "mean"},
        }
    }
