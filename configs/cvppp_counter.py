"""Counts leaves from a photo and its predicted mask, after Aich and Stavness (2017) and A. Saha.

    python launch.py --config configs/cvppp_counter.py --config.data.path=DIR

This trains cvppp_segnet first. --config.model.segmenter=RUN uses an already trained segmenter, and
--config.model.segmenter='' counts from the photo alone.
Published result: MSE 1.73.
Ours, with data.image_size=128 and model.width=8: MSE 0.65 on KOMATSUNA's unseen plant with a
reduced SegNet's mask, and 0.59 with no mask; see docs/recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.task = "count"
    config.data.image_size = 512
    config.data.test_fraction = 0.2
    config.data.val_fraction = 0.1
    config.model.name = "leaf_counter"
    config.model.hidden = (512, 512)
    config.model.normalisation = "unit"
    config.model.segmenter = "cvppp_segnet"

    config.train.epochs = 30
    config.train.batch_size = 8
    config.optim.name = "adam"
    config.optim.learning_rate = 0.0001
    config.optim.schedule = "constant"
    return config
