"""The model registry. Each model takes the keywords outputs, image_size, dtype and rngs."""

from collections.abc import Callable

from flax import nnx

from plantjax.models.alexnet import AlexNet
from plantjax.models.beans_cnn import BeansCNN
from plantjax.models.leaf_counter import LeafCounter
from plantjax.models.leafnet import LeafNet
from plantjax.models.resnet import ResNet18, ResNet34, ResNet50
from plantjax.models.segnet import SegNet
from plantjax.models.small_cnn import SmallCNN
from plantjax.models.unet import ResNet18UNet, ResNet34UNet, ResNet50UNet, UNet
from plantjax.models.xception import Xception

MODELS: dict[str, Callable[..., nnx.Module]] = {
    "alexnet": AlexNet,
    "beans_cnn": BeansCNN,
    "leaf_counter": LeafCounter,
    "leafnet": LeafNet,
    "resnet18": ResNet18,
    "resnet34": ResNet34,
    "resnet50": ResNet50,
    "small_cnn": SmallCNN,
    "xception": Xception,
    # Segmentation models:
    "segnet": SegNet,
    "unet": UNet,
    "unet_resnet18": ResNet18UNet,
    "unet_resnet34": ResNet34UNet,
    "unet_resnet50": ResNet50UNet,
}
SHIPPED = dict(MODELS)


def is_custom(name: str) -> bool:
    """Whether a user has registered the model of that name."""
    return MODELS[name] is not SHIPPED.get(name)
