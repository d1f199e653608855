"""Small generated training runs, and the losses that PyTorch gets on them in float64.

To write loss_reference.json again, with tests/ and benchmarks/ on PYTHONPATH:

    python tests/loss_reference.py TORCH_ENV/bin/python
"""

import json
import math
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

import replay
from bench import build
from plantjax.config import files
from plantjax.data import generated

STORED = Path(__file__).with_suffix(".json")
STEPS, BATCH = 20, 8
# At the recipes' own rates, runs this small amplify rounding until nothing can be compared.
CASES = {
    "plantvillage_alexnet": {"data.image_size": 95, "optim.learning_rate": 1e-4},
    "plantvillage_resnet34": {"data.image_size": 32, "optim.learning_rate": 2e-4, "model.depth": 3},
}


def case(config, leaves):
    """The recipe's trainer, seeded weights, and batches of noise that is tinted by its class."""
    small = {"data.path": str(leaves), "train.batch_size": BATCH, "train.devices": 1}
    trainer = build({"config": files.load_config(config)}, small | CASES[config])
    shapes, size = trainer.plan.network.shapes, CASES[config]["data.image_size"]
    weights = shapes.replaced({name: _array(name, x.shape) for name, x in shapes.by_name().items()})
    rng, batches = np.random.default_rng(0), []
    for _ in range(STEPS):
        targets = rng.integers(4, size=BATCH, dtype=np.int32)
        noise = rng.standard_normal((BATCH, size, size, 3), np.float32)
        tint = np.eye(4, 3, dtype=np.float32)[targets, None, None]
        batches.append({"inputs": noise + tint, "targets": targets})
    return trainer, weights, batches


def _array(name, shape):
    spread = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) - 0.5
    if len(shape) > 1:
        return spread * 2 / math.sqrt(math.prod(shape[:-1]))
    return spread / 4 + name.endswith(("scale", "var"))


if __name__ == "__main__":
    found = {}
    for config in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            generated.write("leaves", folder / "leaves", 19)
            trainer, weights, batches = case(config, folder / "leaves")
            replay.save_weights(folder, 0, weights)
            replay.save_batches(folder, batches)
            result = replay.in_pytorch(sys.argv[1], "free", trainer, folder, dtype="float64")
            found[config] = result["losses"]
    STORED.write_text(json.dumps(found, indent=1) + "\n")
