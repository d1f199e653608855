"""Models by name. Each is built with the keywords outputs, image_size, dtype and rngs."""

from collections.abc import Callable
from functools import partial

from flax import nnx

from plantjax.models.alexnet import AlexNet
from plantjax.models.beans_cnn import BeansCNN
from plantjax.models.resnet import ResNet, basic, bottleneck
from plantjax.models.small_cnn import SmallCNN
from plantjax.models.xception import Xception

MODELS: dict[str, Callable[..., nnx.Module]] = {
    "alexnet": AlexNet,
    "beans_cnn": BeansCNN,
    "resnet18": partial(ResNet, basic, (2, 2, 2, 2)),
    "resnet34": partial(ResNet, basic, (3, 4, 6, 3)),
    "resnet50": partial(ResNet, bottleneck, (3, 4, 6, 3)),
    "small_cnn": SmallCNN,
    "xception": Xception,
}
