"""The peer's models: torchvision's and timm's wherever they have one."""

from typing import Any

import torch
import torchvision
from torch import nn

Stages = list[nn.Module]


def alexnet(classes: int) -> tuple[Stages, nn.Module]:
    """torchvision's, with the recipe's order: convolution, pool, ReLU, BatchNorm."""
    model, stages = torchvision.models.alexnet(num_classes=classes), []
    convolutions = [layer for layer in model.features if isinstance(layer, nn.Conv2d)]
    for conv, pooled in zip(convolutions, (True, True, False, False, True), strict=True):
        pool = nn.MaxPool2d(3, 2) if pooled else nn.Identity()
        norm = nn.BatchNorm2d(conv.out_channels)
        stages.append(nn.Sequential(conv, pool, nn.ReLU(inplace=True), norm))
    return stages, nn.Sequential(nn.Flatten(), model.classifier)


def resnet(name: str, pretrained: str) -> Stages:
    model = _timm(name, pretrained) if pretrained else torchvision.models.get_model(name)
    stem = nn.Sequential(model.conv1, model.bn1, nn.ReLU(inplace=True), model.maxpool)
    return [stem, model.layer1, model.layer2, model.layer3, model.layer4]


def xception(name: str, pretrained: str) -> Stages:
    return list(_timm("legacy_xception", pretrained).children())[:-2]


def beans_cnn(name: str, pretrained: str) -> Stages:
    """With the ReLU after the pool, like plantjax's."""
    return [
        nn.Sequential(nn.Conv2d(inputs, 15, 10, 2, 4), nn.MaxPool2d(4), nn.ReLU(), nn.Dropout(0.25))
        for inputs in (3, 15)
    ]


BACKBONES = {"resnet18": resnet, "resnet34": resnet, "xception": xception, "beans_cnn": beans_cnn}


def _timm(architecture: str, pretrained: str) -> nn.Module:
    import timm

    if pretrained.startswith("timm/"):
        return timm.create_model(pretrained.removeprefix("timm/"), pretrained=True)
    return timm.create_model(architecture, checkpoint_path=pretrained or None)


def _head(settings: dict[str, Any], features: torch.Tensor, classes: int) -> nn.Module:
    pool = nn.AdaptiveAvgPool2d(1) if settings["pooling"] == "mean" else nn.Identity()
    head, width = nn.Sequential(pool, nn.Flatten()), pool(features).numel()
    for units in settings["hidden"]:
        head.extend([nn.Linear(width, units), nn.ReLU()])
        width = units
    return head.extend([nn.Dropout(settings["dropout"]), nn.Linear(width, classes)])


def build(config: dict[str, Any], classes: int) -> tuple[nn.Module, nn.Module]:
    """The frozen part, which may be empty, and the trained part."""
    model, size = config["model"], config["data"]["image_size"]
    if model["name"] == "alexnet":
        stages, head = alexnet(classes)
    else:
        stages = BACKBONES[model["name"]](model["name"], model["pretrained"])
        with torch.no_grad():
            features = nn.Sequential(*stages).eval()(torch.zeros(1, 3, size, size))
        head = _head(model, features, classes)
    count = {"none": 0, "backbone": len(stages)}.get(model["freeze"], model["freeze"])
    frozen, trained = (
        nn.Sequential(*stages[: int(count)]),
        nn.Sequential(*stages[int(count) :], head),
    )
    if model["name"] == "beans_cnn":  # Keras's initialisation.
        for name, parameter in trained.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)
    return frozen.eval().requires_grad_(False), trained.train()
