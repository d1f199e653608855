"""Bean leaf diseases: a two-layer CNN from scratch, after a TensorFlow tutorial on TFDS `beans`.

    python launch.py --config configs/beans_cnn.py [--config.data.path=DIR]

Without data.path, it downloads the photos from the Hugging Face data set AI-Lab-Makerere/beans.
Published result: 83.5% test accuracy. Ours: 78.4%, from 71.1% to 84.4% over five seeds, on
re-encoded photos; see docs/recipes.md.
"""

from ml_collections import ConfigDict

import plantjax


def get_config() -> ConfigDict:
    config = plantjax.default_config()
    config.data.path = "tfds:beans"
    config.data.image_size = 500
    config.data.fit = "crop_or_pad"

    config.model.name = "beans_cnn"
    config.model.normalisation = "unit"
    config.model.pooling = "flatten"
    config.model.hidden = (128,)

    config.train.epochs = 20
    config.train.batch_size = 32
    config.optim.name = "adam"
    config.optim.learning_rate = 0.001
    config.optim.schedule = "constant"
    return config
