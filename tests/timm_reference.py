"""Seeded weights under timm's names, the logits that timm makes of them, and PyTorch's unpooling.

Run this file in a Python with timm to write timm_reference.json again.
"""

import json
import math
import zlib
from pathlib import Path

import numpy as np

STORED = Path(__file__).with_suffix(".json")
ARCHITECTURES = {
    "resnet18": "resnet18",
    "resnet34": "resnet34",
    "resnet50": "resnet50",
    "xception": "legacy_xception",
}
OUTPUTS, SIZE = 4, 75  # An odd side shows any difference in padding.


def inputs():
    noise = np.random.default_rng(0).normal(size=(2, SIZE, SIZE, 3))
    return np.float32(noise * [[[[1]]], [[[2]]]])


def tensor(name, shape):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if len(shape) > 1:
        return rng.standard_normal(shape, np.float32) / np.float32(math.prod(shape[1:]) ** 0.5)
    is_scale = name.endswith(("weight", "running_var"))
    return np.asarray(rng.uniform(0.7, 1.4, shape) if is_scale else rng.normal(0, 0.1, shape), "f")


def pooling_inputs():
    """Images [B, H, W, C] with many ties, and a cotangent."""
    return np.float32(np.random.default_rng(0).integers(-2, 3, (2, 2, 4, 6, 2)))


def read(model):
    """The weights by timm's names, and timm's logits."""
    stored = json.loads(STORED.read_text())[model]
    tensors = {name: tensor(name, shape) for name, shape in stored["shapes"].items()}
    return tensors, np.array(stored["logits"])


if __name__ == "__main__":
    import timm
    import torch

    found = {}
    for name, architecture in ARCHITECTURES.items():
        model = timm.create_model(architecture, num_classes=OUTPUTS).eval()
        shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
        model.load_state_dict({k: torch.from_numpy(tensor(k, s)) for k, s in shapes.items()})
        logits = model(torch.from_numpy(inputs()).permute(0, 3, 1, 2))
        found[name] = {"logits": logits.tolist(), "shapes": shapes}
    x, cotangent = torch.from_numpy(pooling_inputs()).permute(0, 1, 4, 2, 3)
    pooled, winners = torch.nn.functional.max_pool2d(x.requires_grad_(), 2, return_indices=True)
    y = torch.nn.functional.max_unpool2d(pooled**3, winners, 2)
    y.backward(cotangent)
    found["unpooling"] = [part.permute(0, 2, 3, 1).tolist() for part in (y, x.grad)]
    STORED.write_text(json.dumps(found, separators=(",", ":")) + "\n")
