"""timm's side of parity.py: logits.npy from images.npy, with timm's own normalisation.

python benchmarks/timm_logits.py timm/NAME FOLDER [RANDOM.safetensors]
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch


@torch.no_grad()
def randomise(model: torch.nn.Module, x: torch.Tensor) -> None:
    """Random BatchNorm layers, with statistics near those of `x`, so that no signal dies out."""
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.weight.uniform_(0.5, 1.5), norm.bias.normal_(0, 0.3)
        norm.momentum = 1.0
    model.train()(x)
    for norm in norms:
        norm.running_mean.add_(0.1 * norm.running_var.sqrt() * torch.randn_like(norm.bias))
        norm.running_var.mul_(torch.empty_like(norm.bias).uniform_(0.8, 1.25))


def main(name: str, folder: str, random: str = "") -> None:
    torch.manual_seed(0)
    model = timm.create_model(name.removeprefix("timm/"), pretrained=not random)
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    images = torch.from_numpy(np.load(Path(folder, "images.npy")))
    x = ((images / 255 - mean) / std).permute(0, 3, 1, 2)
    if random:
        randomise(model, x)
        safetensors.torch.save_file(model.state_dict(), random)
    with torch.no_grad():
        np.save(Path(folder, "logits.npy"), model.eval()(x).numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
