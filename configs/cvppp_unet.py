"""U-Net on the CVPPP 2017 rosettes, after A. Saha's case study on leaf counting.

    python launch.py --config configs/cvppp_unet.py --config.data.path=DIR

Published result: IoU 0.93. The source gives no batch size or learning rate, so we chose them.
Ours, with data.image_size=192, model.width=16 and train.epochs=20: IoU 0.949 on KOMATSUNA's frames
split at random, which leaks, and 0.779 on an unseen plant; see docs/recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.task = "segment"
    config.data.image_size = 512
    config.data.test_fraction = 0.2
    config.data.val_fraction = 0.1
    config.model.name = "unet"  # Widths 64 to 1024.
    config.model.normalisation = "unit"

    config.train.mask_loss = "dice"
    config.train.epochs = 100
    config.train.batch_size = 8
    config.optim.name = "adam"
    config.optim.learning_rate = 0.001
    config.optim.schedule = "constant"
    return config
