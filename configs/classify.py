"""Our best recipe for classifying your own photos. It needs nothing but their place.

    python launch.py --config configs/classify.py --config.data.path=DIR [--config.train.effort=4]

It solves for a head on what the early stages of a pretrained ResNet see, and with enough photos or
effort then fine-tunes. docs/best-recipes.md has its results.
"""

from typing import Any

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.data.image_size = 0  # These three follow from the data and the device.
    config.train.batch_size = 0
    config.train.epochs = 0
    config.data.fit = "squash"  # A lesion may lie at the edge.
    config.data.test_views = "flips"

    config.model.name = "resnet18"
    config.model.pretrained = "imagenet"
    config.model.depth = 4  # The last stage knows ImageNet's objects, and little of textures.
    config.model.pooling = "moments"
    config.model.freeze = "2"
    config.model.keep_statistics = True  # Or the features would move under the solved head.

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
