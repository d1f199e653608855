"""How much BN-AlexNet's validation accuracy moves within its last epoch, on both sides.

    python benchmarks/fluctuation.py --data PLANTVILLAGE_DIR --peer-python TORCH_ENV/bin/python

It repeats the runs of main_job.py, and scores all validation photos every few steps.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax

from bench import build
from main_job import CONFIG, run_peer
from plantjax.config import files
from plantjax.tasks import metrics

_STEPS_BETWEEN_SCORES = 8


def ours(overrides: dict[str, Any]) -> list[float]:
    trainer = build({"config": files.load_config(str(CONFIG))}, overrides)
    state, feed, accuracies = trainer.compile(None), trainer.train_feed, []
    steps = trainer.plan.epochs * feed.order.steps
    with feed.batches(range(steps)) as batches:
        for steps_left, batch in zip(itertools.count(steps - 1, -1), batches):
            state, _ = jax.block_until_ready(trainer.train(state, batch, steps - 1 - steps_left))
            if steps_left < feed.order.steps and not steps_left % _STEPS_BETWEEN_SCORES:
                sums = trainer.validate(state)
                accuracies.append(metrics.compute(trainer.plan.task, sums)["accuracy"])
    return accuracies


def peer(overrides: dict[str, Any], python: str) -> list[float]:
    settings = {"steps_between_scores": _STEPS_BETWEEN_SCORES}
    with tempfile.TemporaryDirectory() as scratch:
        result = run_peer("last_epoch", overrides, Path(scratch, "log"), python, **settings)
    return result["accuracies"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torchvision")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    print("| side | seed | mean % | standard deviation | each score % |\n|---|---|---|---|---|")
    for seed in args.seeds:
        # Without groups no photo counts as leaking, so both sides score the same ones.
        overrides = {"data.path": str(args.data), "data.groups": "none"}
        overrides |= {"train.epochs": args.epochs, "seed": seed, "train.precision": args.precision}
        sides = {
            "plantjax": ours(overrides),
            "PyTorch": peer(overrides, args.peer_python),
        }
        for side, accuracies in sides.items():
            scores = [100 * accuracy for accuracy in accuracies]
            spread = f"{statistics.fmean(scores):.1f} | {statistics.stdev(scores):.1f}"
            each = " ".join(f"{score:.1f}" for score in scores)
            print(f"| {side} | {seed} | {spread} | {each} |", flush=True)


if __name__ == "__main__":
    main()
