"""The peer's models: torchvision's and timm's wherever they have one."""

import itertools
from typing import Any

import torch
import torchvision
from torch import nn

Stages = list[nn.Module]
ModelSettings = dict[str, Any]  # The config's `model` section.


def alexnet(classes: int, size: int) -> tuple[Stages, nn.Module]:
    """torchvision's, with the recipe's order: convolution, pool, ReLU, BatchNorm."""
    model, stages = torchvision.models.alexnet(num_classes=classes), []
    convolutions = [layer for layer in model.features if isinstance(layer, nn.Conv2d)]
    for conv, pooled in zip(convolutions, (True, True, False, False, True), strict=True):
        pool = nn.MaxPool2d(3, 2) if pooled else nn.Identity()
        norm = nn.BatchNorm2d(conv.out_channels)
        stages.append(nn.Sequential(conv, pool, nn.ReLU(inplace=True), norm))
    if size != 224:
        with torch.no_grad():
            features = model.features(torch.zeros(1, 3, size, size))
        model.classifier[1] = nn.Linear(features.numel(), model.classifier[1].out_features)
    return stages, nn.Sequential(nn.Flatten(), model.classifier)


def resnet(model: ModelSettings) -> Stages:
    name, pretrained = model["name"], model["pretrained"]
    net = _timm(name, pretrained) if pretrained else torchvision.models.get_model(name)
    stem = nn.Sequential(net.conv1, net.bn1, nn.ReLU(inplace=True), net.maxpool)
    return [stem, net.layer1, net.layer2, net.layer3, net.layer4]


def xception(model: ModelSettings) -> Stages:
    return list(_timm("legacy_xception", model["pretrained"]).children())[:-2]


def beans_cnn(model: ModelSettings) -> Stages:
    """With the ReLU after the pool, like plantjax's."""
    return [
        nn.Sequential(nn.Conv2d(inputs, 15, 10, 2, 4), nn.MaxPool2d(4), nn.ReLU(), nn.Dropout(0.25))
        for inputs in (3, 15)
    ]


def _convs(widths: list[int], kernel: int = 3) -> nn.Sequential:
    stack = nn.Sequential()
    for inputs, filters in itertools.pairwise(widths):
        conv = nn.Conv2d(inputs, filters, kernel, padding=kernel // 2, bias=False)
        stack.extend([conv, nn.BatchNorm2d(filters), nn.ReLU(inplace=True)])
    return stack


def leaf_counter(model: ModelSettings) -> Stages:
    a, b, c, d, e = ((model["width"] or 32) * 2**level for level in range(5))
    widths = [3, a, a], [a, b, b], [b, c, c], [c, d, d, d], [d, e, e, e, e]
    stages = list(map(_convs, widths, (9, 9, 5, 5, 5)))
    return [*(stage.append(nn.MaxPool2d(2)) for stage in stages[:-1]), stages[-1]]


class UNet(nn.Module):
    def __init__(self, outputs: int, width: int = 64, depth: int = 4) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(depth + 1)]
        self.down = nn.ModuleList(_convs([a, b, b]) for a, b in itertools.pairwise([3, *widths]))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(_convs([2 * w, w, w]) for w in widths[-2::-1])
        self.head = nn.Conv2d(width, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class SegNet(nn.Module):
    def __init__(self, outputs: int, width: int = 64) -> None:
        super().__init__()
        a, b, c, d = (width * 2**level for level in range(4))
        groups = [3, a, a], [a, b, b], [b, c, c, c], [c, d, d, d], [d, d, d, d]
        self.down = nn.ModuleList(map(_convs, groups))
        self.up = nn.ModuleList(_convs([w for w in group[::-1] if w > 3]) for group in groups[::-1])
        self.head = nn.Conv2d(width, outputs, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        winners = []
        for stage in self.down:
            x, won = nn.functional.max_pool2d(stage(x), 2, return_indices=True)
            winners.append(won)
        for stage in self.up:
            x = stage(nn.functional.max_unpool2d(x, winners.pop(), 2))
        return self.head(x)


def dice_loss(plant: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Both [B, 1, H, W]."""
    return (
        1 - ((2 * (plant * truth).sum((1, 2, 3)) + 1) / ((plant + truth).sum((1, 2, 3)) + 1)).mean()
    )


SEGMENTERS = {"unet": UNet, "segnet": SegNet}
BACKBONES = {
    "leaf_counter": leaf_counter,
    "resnet18": resnet,
    "resnet34": resnet,
    "xception": xception,
    "beans_cnn": beans_cnn,
}


def _timm(architecture: str, pretrained: str) -> nn.Module:
    import timm

    if pretrained.startswith("timm/"):
        return timm.create_model(pretrained.removeprefix("timm/"), pretrained=True)
    return timm.create_model(architecture, checkpoint_path=pretrained or None)


def _head(settings: ModelSettings, features: torch.Tensor, classes: int) -> nn.Module:
    pool = nn.AdaptiveAvgPool2d(1) if settings["pooling"] == "mean" else nn.Identity()
    head, width = nn.Sequential(pool, nn.Flatten()), pool(features).numel()
    for units in settings["hidden"]:
        head.extend([nn.Linear(width, units), nn.ReLU()])
        width = units
    return head.extend([nn.Dropout(settings["dropout"]), nn.Linear(width, classes)])


def build(config: dict[str, Any], classes: int) -> tuple[nn.Module, nn.Module]:
    """The frozen part, which may be empty, and the trained part."""
    model, size = config["model"], config["data"]["image_size"]
    classes = 1 if config["task"] == "count" else classes
    if model["name"] in SEGMENTERS:
        stages, head = [], SEGMENTERS[model["name"]](2, model["width"] or 64)
    elif model["name"] == "alexnet":
        stages, head = alexnet(classes, size)
    else:
        stages = BACKBONES[model["name"]](model)
        stages = stages[: model["depth"] or None]  # Only a ResNet takes a depth.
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
