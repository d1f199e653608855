"""SegNet on the CVPPP 2017 rosettes: the U-Net recipe with more epochs.

    python launch.py --config configs/cvppp_segnet.py --config.data.path=DIR

Published result: IoU 0.91.
Ours, with data.image_size=192, model.width=16 and train.epochs=30: IoU 0.919 on KOMATSUNA's frames
split at random, which leaks, and 0.381 on an unseen plant; see docs/recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.load_config("cvppp_unet")
    config.model.name = "segnet"
    config.train.epochs = 150
    return config
