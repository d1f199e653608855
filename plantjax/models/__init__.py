"""Models by name. Each is built with the keywords outputs, image_size, dtype and rngs."""

from collections.abc import Callable
from functools import partial

from flax import nnx

from plantjax.models.alexnet import AlexNet
from plantjax.models.beans_cnn import BeansCNN
from plantjax.models.leaf_counter import LeafCounter
from plantjax.models.leafnet import LeafNet
from plantjax.models.resnet import ResNet, basic, bottleneck
from plantjax.models.segnet import SegNet
from plantjax.models.small_cnn import SmallCNN
from plantjax.models.unet import ResNetUNet, UNet
from plantjax.models.xception import Xception

_RESNETS = {
    "resnet18": (basic, (2, 2, 2, 2)),
    "resnet34": (basic, (3, 4, 6, 3)),
    "resnet50": (bottleneck, (3, 4, 6, 3)),
}
MODELS: dict[str, Callable[..., nnx.Module]] = {
    "alexnet": AlexNet,
    "beans_cnn": BeansCNN,
    "leaf_counter": LeafCounter,
    "leafnet": LeafNet,
    **{name: partial(ResNet, *shape) for name, shape in _RESNETS.items()},
    "small_cnn": SmallCNN,
    "xception": Xception,
    # With an output for each pixel:
    "segnet": SegNet,
    "unet": UNet,
    **{f"unet_{name}": partial(ResNetUNet, *shape) for name, shape in _RESNETS.items()},
}
SHIPPED = dict(MODELS)


def is_own(name: str) -> bool:
    """Whether a user has registered the model of that name."""
    return MODELS[name] is not SHIPPED.get(name)
