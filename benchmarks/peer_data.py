"""The peer's input pipeline."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from worker import Settings

Batch = tuple[torch.Tensor, torch.Tensor]
GREY = torch.tensor([[0.299, 0.587, 0.114]])
# Eigenvectors of ImageNet's colours, times their eigenvalues.
LIGHTING = torch.tensor(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
) * torch.tensor([0.2175, 0.0188, 0.0045])


class Recolour(nn.Module):
    """The recipe's unclamped jitter, lighting and normalisation, for whole batches on the device.

    As one matrix, like plantjax's, this is faster than ColorJitter, and workers hand over uint8.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        augment = settings["config"]["augment"]
        mean, std = torch.tensor(settings["normalisation"])[..., None]
        jitter = torch.tensor([augment[name] for name in ("brightness", "contrast", "saturation")])
        jitter *= not augment["clamp"]
        self.is_enabled = bool(jitter.any() or augment["lighting"])
        self.jitter, self.lighting = nn.Buffer(jitter), nn.Buffer(augment["lighting"] * LIGHTING)
        self.mean, self.std, self.grey, self.eye = map(nn.Buffer, (mean, std, GREY, torch.eye(3)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """uint8 [B, 3, S, S] -> float32, channels last."""
        if not self.is_enabled:
            x = images.to(torch.float32, memory_format=torch.channels_last)
            return x.sub_(255 * self.mean[..., None]).div_(255 * self.std[..., None])
        count, _, side, _ = images.shape
        planes, on = images.flatten(2).float(), float(self.training)
        draws = 1 + on * self.jitter * (2 * torch.rand(count, 3, device=images.device) - 1)
        brightness, contrast, saturation = draws.T[..., None, None]
        matrix = brightness * contrast * (saturation * self.eye + (1 - saturation) * self.grey)
        offset = brightness * (1 - contrast) * (self.grey @ planes.mean(2, keepdim=True)) / 255
        offset = offset + on * self.lighting @ torch.randn(count, 3, 1, device=images.device)
        planes = torch.baddbmm((offset - self.mean) / self.std, matrix / (255 * self.std), planes)
        return planes.view(count, 3, side, side).contiguous(memory_format=torch.channels_last)


def _augmentations(size: int, augment: dict[str, float]) -> list[Any]:
    """Those that are on, but for unclamped colour, which is Recolour's."""
    jitter = [augment[name] for name in ("brightness", "contrast", "saturation")]
    steps = {
        "crop": lambda s: v2.RandomResizedCrop(size, scale=(1 - s, 1)),
        "horizontal_flip": v2.RandomHorizontalFlip,
        "vertical_flip": v2.RandomVerticalFlip,
        "rotation": lambda s: v2.RandomRotation(s, v2.InterpolationMode.BILINEAR),
        "clamp": lambda _: v2.ColorJitter(*jitter),
        "blur": lambda s: v2.GaussianBlur(3, (0.5 * s, 1.5 * s)),
        "sharpness": lambda s: v2.RandomAdjustSharpness(2, s),
    }
    return [step(augment[name]) for name, step in steps.items() if augment[name]]


def _rosettes(config: dict[str, Any], split: str) -> Dataset:
    """Photos with their masks [1, S, S] or their counts [1], unaugmented."""
    folder, size = Path(config["data"]["path"], split), [config["data"]["image_size"]] * 2
    pairs = []
    for path in sorted((folder / "images").iterdir()):
        photo = torchvision.io.decode_image(path, "RGB")
        labels = torchvision.io.decode_image(folder / "masks" / path.name)
        mask = v2.functional.resize(labels, size, v2.InterpolationMode.NEAREST_EXACT) > 0
        target = mask if config["task"] == "segment" else labels.max()[None]
        pairs.append((v2.functional.resize(photo, size), target.float()))
    return pairs


def photos(settings: Settings, split: str) -> Dataset:
    if settings["config"]["task"] != "classify":
        return _rosettes(settings["config"], split)
    data, augment = settings["config"]["data"], settings["config"]["augment"]
    size = data["image_size"]
    resize = {
        "crop": v2.Resize(round(size / data["view_fraction"])),
        "squash": v2.Resize((size, size)),
        "crop_or_pad": v2.Identity(),
    }[data["fit"].replace("auto", "crop")]
    view = [resize, v2.CenterCrop(size)]
    ten_crops = [resize, v2.ToImage(), v2.TenCrop(size), torch.stack]
    steps = {
        "train": [*([] if augment["crop"] else view), *_augmentations(size, augment), v2.ToImage()],
        "val": [*view, v2.ToImage()],
        "test": ten_crops if data["test_views"] == "ten_crop" else [*view, v2.ToImage()],
    }
    readers = {
        "pillow": torchvision.datasets.folder.pil_loader,
        "torchvision": lambda path: torchvision.io.decode_image(path, "RGB"),
    }
    return torchvision.datasets.ImageFolder(
        Path(settings["config"]["data"]["path"], split),
        v2.Compose(steps[split]),
        loader=readers[settings["decoder"]],
        allow_empty=True,
    )


def loader(settings: Settings, split: str, *, once: bool = False) -> DataLoader:
    batch_size, workers = settings["config"]["train"]["batch_size"], settings["workers"]
    has_ten_crops = settings["config"]["data"]["test_views"] == "ten_crop"
    return DataLoader(
        photos(settings, split),
        max(batch_size // 10, 4) if split == "test" and has_ten_crops else batch_size,
        shuffle=split == "train",
        drop_last=split == "train" and not once,  # A second shape would be compiled again.
        num_workers=workers,
        persistent_workers=workers > 0 and not once,
        pin_memory=torch.cuda.is_available(),
        multiprocessing_context="fork" if workers else None,
    )


class InMemory:
    """Batches of what never changes between epochs, kept on the device."""

    def __init__(self, batches: Iterator[Batch], batch_size: int, *, shuffle: bool) -> None:
        inputs, labels = zip(*batches, strict=True)
        self._pixels = torch.cat([x.permute(0, 2, 3, 1) for x in inputs])  # Channels last.
        self._labels, self.batch_size, self._shuffle = torch.cat(labels), batch_size, shuffle

    def __len__(self) -> int:
        return -(-len(self._labels) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        order = (torch.randperm if self._shuffle else torch.arange)(len(self._labels))
        for rows in order.to(self._labels.device).split(self.batch_size):
            yield self._pixels.index_select(0, rows).permute(0, 3, 1, 2), self._labels[rows]
