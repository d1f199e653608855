"""Compares plantjax's training losses with PyTorch's, from the same weights and the same batches.

    python benchmarks/losses.py --data PLANTVILLAGE_DIR --peer-python TORCH_ENV/bin/python

Training amplifies rounding, so free runs drift apart, even PyTorch's in float32 and float64. That
drift is printed as the yardstick. What passes or fails is each step against PyTorch's in float64
from the same parameters.

The weights of every step take 5 GB of temporary disk, and float64 takes 10 GB of memory.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import replay
from bench import build
from plantjax.config import files

CONFIGS = ("plantvillage_alexnet", "plantvillage_resnet34")
# Relative errors. In an update, rounding also moves a few ReLUs and max-pools across their kinks.
LOSS_TOLERANCE, UPDATE_TOLERANCE = 1e-5, 0.05


def measure(config: str, data: Path, python: str, steps: int) -> dict[str, Any]:
    overrides = {"data.path": str(data), "train.precision": "float32", "train.devices": 1}
    trainer = build({"config": files.load_config(config)}, overrides | {"data.augment_on": "host"})
    batches = [jax.device_get(trainer.train_feed.load(step)) for step in range(steps)]
    start, ours = jax.device_get(trainer.initial_state().weights), []
    with tempfile.TemporaryDirectory() as scratch, jax.default_matmul_precision("highest"):
        folder = Path(scratch)
        replay.save_batches(folder, batches)
        replay.save_weights(folder, 0, start)
        for loss, weights in replay.steps(trainer, start, batches):
            ours.append(loss)
            replay.save_weights(folder, len(ours), weights)
        return {
            "ours": ours,
            "synchronised": replay.in_pytorch(python, "synchronised", trainer, folder),
            "first_update": replay.in_pytorch(python, "first_update", trainer, folder),
        } | {
            dtype: replay.in_pytorch(python, "free", trainer, folder, dtype=dtype)["losses"]
            for dtype in ("float32", "float64")
        }


def report(config: str, found: dict[str, Any]) -> bool:
    """Prints the relative errors of each step, and says whether they are within the tolerances."""

    def errors(losses: list[float], reference: list[float]) -> np.ndarray:
        return np.abs(np.divide(losses, reference) - 1)

    synchronised = found["synchronised"]
    columns = {
        "same parameters: loss": errors(found["ours"], synchronised["losses"]),
        "same parameters: update": np.array(synchronised["update_errors"]),
        "free, against float64: plantjax": errors(found["ours"], found["float64"]),
        "free, against float64: PyTorch float32": errors(found["float32"], found["float64"]),
    }
    print(f"\n| {config} | loss | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
    for step, (loss, *row) in enumerate(zip(found["ours"], *columns.values(), strict=True), 1):
        print(f"| {step} | {loss:.6f} | {' | '.join(f'{error:.1e}' for error in row)} |")
    worst = [column.max() for column in columns.values()]
    print(f"| largest | | {' | '.join(f'{error:.1e}' for error in worst)} |")
    print(
        "Against float64, the first update is off by {ours:.1e} in plantjax, and by {peer:.1e} in "
        "PyTorch float32.".format(**found["first_update"])
    )
    print(f"BatchNorm's statistics end within {synchronised['statistic_error']:.1e}.", flush=True)
    return bool(worst[0] < LOSS_TOLERANCE and worst[1] < UPDATE_TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torchvision")
    parser.add_argument("--configs", nargs="+", choices=CONFIGS, default=CONFIGS)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    passed = [
        report(name, measure(name, args.data, args.peer_python, args.steps))
        for name in args.configs
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
