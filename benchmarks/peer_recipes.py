"""What a careful PyTorch user would write to segment or count. It does not import plantjax.

python benchmarks/peer_recipes.py segment|count DATA SEED RESULT.json
"""

import copy
import csv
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


def photos(paths: list[Path], size: int) -> torch.Tensor:
    def read(path: Path) -> Image.Image:
        return Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)

    return (stacked(read, paths).permute(0, 3, 1, 2) - MEAN) / STD  # Channels last.


def fit(
    model: nn.Module,
    train: tuple[torch.Tensor, torch.Tensor],
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    merit: Callable[[], float],
    *,
    epochs: int,
    batch_size: int,
    rate: float,
) -> None:
    """AdamW, one cycle, flips and quarter turns; ends at the best epoch by `merit`."""
    inputs, targets = train
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    steps = len(inputs) // batch_size
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * steps)
    best = -np.inf, {}
    for _ in range(epochs):
        model.train()
        for rows in torch.randperm(len(inputs)).split(batch_size)[:steps]:
            turns, flips = int(torch.randint(4, ())), [3] * int(torch.randint(2, ()))
            x, y = (
                t.rot90(turns, (2, 3)).flip(flips) if t.ndim == 4 else t
                for t in (inputs[rows], targets[rows])
            )
            optimizer.zero_grad()
            loss(model(x.contiguous(memory_format=torch.channels_last)), y).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        if (score := merit()) > best[0]:
            best = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])


@torch.inference_mode()
def outputs(model: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return torch.cat([model(batch) for batch in inputs.split(16)])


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


if __name__ == "__main__":
    task, data, seed, result = sys.argv[1:]
    torch.manual_seed(int(seed))
    Path(result).write_text(json.dumps({"segment": segment, "count": count}[task](Path(data))))
