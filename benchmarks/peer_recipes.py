"""What a careful PyTorch user would write for each task. It does not import plantjax.

python benchmarks/peer_recipes.py RECIPE DATA SEED PRECISION RESULT.json
"""

import copy
import csv
import functools
import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

import peer_models

SPLITS = ("train", "val", "test")
MEAN, STD = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def stacked(read: Callable[[Path], Any], paths: list[Path]) -> torch.Tensor:
    with ThreadPoolExecutor() as pool:
        return torch.from_numpy(np.stack(list(pool.map(read, paths))))


def resized(path: Path, size: int) -> Image.Image:
    image = Image.open(path)
    image.draft("RGB", (size, size))
    return image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)


def photos(paths: list[Path], size: int) -> torch.Tensor:
    pixels = stacked(lambda path: resized(path, size), paths)
    return (pixels.permute(0, 3, 1, 2) - MEAN) / STD  # Channels last.


def turned(*batch: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A flip and a quarter turn, of images and of masks."""
    turns, flips = int(torch.randint(4, ())), [3] * int(torch.randint(2, ()))
    return tuple(t.rot90(turns, (2, 3)).flip(flips) if t.ndim == 4 else t for t in batch)


def forward(model: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=torch.get_autocast_dtype("cpu") != torch.float32):
        return model(inputs).float()


def fit(
    model: nn.Module,
    train: tuple[torch.Tensor, torch.Tensor],
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    merit: Callable[[], float],
    *,
    epochs: int,
    batch_size: int,
    rate: float,
    augment: Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, ...]] = turned,
) -> None:
    """AdamW and one cycle; ends at the best epoch by `merit`."""
    inputs, targets = train
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    steps = len(inputs) // batch_size
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * steps)
    best = -np.inf, {}
    for _ in range(epochs):
        model.train()
        for rows in torch.randperm(len(inputs)).split(batch_size)[:steps]:
            x, y = augment(inputs[rows], targets[rows])
            optimizer.zero_grad()
            loss(forward(model, x.contiguous(memory_format=torch.channels_last)), y).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        if (score := merit()) > best[0]:
            best = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])


@torch.inference_mode()
def outputs(model: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return torch.cat([forward(model, batch) for batch in inputs.split(16)])


def segment(data: Path) -> dict[str, Any]:
    """A U-Net of widths 16 to 128, at 128 px for 15 epochs. IoU at the masks' own size."""
    paths = {split: sorted((data / split / "images").iterdir()) for split in SPLITS}
    inputs = {split: photos(own, 128) for split, own in paths.items()}
    masks = {
        split: stacked(
            lambda p: np.asarray(Image.open(p.parents[1] / f"masks/{p.stem}.png")) > 0, own
        )[:, None]
        for split, own in paths.items()
    }
    model = peer_models.UNet(1, width=16, depth=3)

    def loss(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        entropy = nn.functional.binary_cross_entropy_with_logits(logits, truth)
        return entropy + peer_models.dice_loss(logits.sigmoid(), truth)

    def iou(split: str) -> float:
        truth, logits = masks[split], outputs(model, inputs[split])
        mask = nn.functional.interpolate(logits, truth.shape[2:], mode="bilinear") > 0
        return ((mask & truth).sum((1, 2, 3)) / (mask | truth).sum((1, 2, 3))).mean().item()

    train = inputs["train"], nn.functional.interpolate(masks["train"].float(), 128, mode="area")
    fit(model, train, loss, lambda: iou("val"), epochs=15, batch_size=8, rate=3e-3)
    return {split: {"iou": iou(split)} for split in SPLITS[1:]}


def count(data: Path) -> dict[str, Any]:
    """timm's pretrained ResNet-18, at 160 px for 12 epochs. MSE of whole counts."""
    import timm

    rows = list(csv.DictReader((data / "labels.csv").open()))
    inputs, counts = {}, {}
    for split in SPLITS:
        own = [row for row in rows if row["split"] == split]
        inputs[split] = photos([data / row["file"] for row in own], 160)
        counts[split] = torch.tensor([[float(row["count"])] for row in own])
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=1)
    nn.init.constant_(model.fc.bias, counts["train"].mean())

    def mse(split: str) -> float:
        return (outputs(model, inputs[split]).round() - counts[split]).square().mean().item()

    train = inputs["train"], counts["train"]
    fit(
        model,
        train,
        nn.functional.mse_loss,
        lambda: -mse("val"),
        epochs=12,
        batch_size=16,
        rate=2e-3,
    )
    return {split: {"mse": mse(split)} for split in SPLITS[1:]}


def classify(
    data: Path, *, pretrained: bool, size: int, epochs: int, rate: float, batch_size: int
) -> dict[str, Any]:
    """timm's ResNet-18, with label smoothing, random crops and flips. Photos are decoded once."""
    import timm
    from torchvision.transforms import v2

    names = sorted(folder.name for folder in (data / "train").iterdir())
    paths = {split: sorted(next(data.glob(f"{split}*")).glob("*/*")) for split in SPLITS}
    labels = {
        s: torch.tensor([names.index(p.parent.name) for p in own]) for s, own in paths.items()
    }
    centre = v2.CenterCrop(size)  # At the scale of a typical training crop.
    inputs = {split: centre(photos(paths[split], size * 8 // 7)) for split in SPLITS[1:]}
    # Whole: shrinking them first, and again in the crop, blurs training and costs much accuracy.
    kept = stacked(lambda path: Image.open(path).convert("RGB"), paths["train"]).permute(0, 3, 1, 2)
    crop = v2.Compose(
        [v2.RandomResizedCrop(size, (0.5, 1)), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    )
    model = timm.create_model("resnet18.a1_in1k", pretrained=pretrained, num_classes=len(names))

    def accuracy(split: str) -> float:
        return (outputs(model, inputs[split]).argmax(1) == labels[split]).float().mean().item()

    fit(
        model,
        (kept, labels["train"]),
        nn.CrossEntropyLoss(label_smoothing=0.1),
        lambda: accuracy("val"),
        epochs=epochs,
        batch_size=batch_size,
        rate=rate,
        augment=lambda x, y: ((torch.stack(list(map(crop, x))) - MEAN) / STD, y),
    )
    return {split: {"accuracy": accuracy(split)} for split in SPLITS[1:]}


_tuned = functools.partial(classify, pretrained=True, epochs=4, batch_size=32)
RECIPES = {
    "segment": segment,
    "count": count,
    "beans": functools.partial(_tuned, size=192, rate=2e-3),
    "plantvillage": functools.partial(_tuned, size=128, rate=3e-3),
    "scratch": functools.partial(
        classify, pretrained=False, size=64, epochs=20, rate=3e-3, batch_size=64
    ),
}

if __name__ == "__main__":
    recipe, data, seed, precision, result = sys.argv[1:]
    torch.set_autocast_dtype("cpu", getattr(torch, precision))
    torch.manual_seed(int(seed))
    Path(result).write_text(json.dumps(RECIPES[recipe](Path(data))))
