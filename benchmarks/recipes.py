"""From photos to a scored model: a shipped recipe against its peer, whole processes, from cold.

    python benchmarks/recipes.py RECIPE --data DIR --peer-python TIMM_ENV/bin/python --out FILE

`segment` takes DIR/{train,val,test}/{images,masks}, `count` a labels.csv of file, count and split,
and the others DIR/{train,val,test}/<class>. Runs that --out already holds are not repeated.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

import launching
import machine
import process
from jobs import HERE, PEER_MALLOC
from plantjax.core import storage

PEER = "peer"
# By the peer's recipe: our config, and the metric.
RECIPES = {
    "segment": ("segment", "iou"),
    "count": ("count", "mse"),
    "beans": ("classify", "accuracy"),
    "plantvillage": ("classify", "accuracy"),
    "scratch": ("plantvillage_fast", "accuracy"),
}


def measure(args: argparse.Namespace, side: str, seed: int) -> dict[str, float]:
    """`side` is the peer, or our train.effort."""
    config, metric = RECIPES[args.recipe]
    with tempfile.TemporaryDirectory() as scratch:
        if side == PEER:
            result, env = Path(scratch, "result.json"), {"GLIBC_TUNABLES": PEER_MALLOC}
            command = [
                args.peer_python,
                HERE / "peer_recipes.py",
                args.recipe,
                args.data,
                seed,
                machine.cpu_precisions()[1],
                result,
            ]
        else:
            result, env = Path(scratch, "run/result.json"), {"PLANTJAX_CACHE": f"{scratch}/cache"}
            settings = {"data.path": args.data, "seed": seed, "train.effort": side}
            arguments = "--config", config, "--workdir", result.parent
            command = launching.command(*arguments, overrides=settings)
        seconds = process.measure(command, env, Path(scratch, "log"), math.inf)["wall_seconds"]
        scores = json.loads(result.read_text())
    # The peer is scored on all photos, with any that leak.
    val, test = (
        scores.get(f"{split}_as_given", scores[split])[metric] for split in ("val", "test")
    )
    return {"val": val, "test": test, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with timm")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sides", nargs="+", default=[PEER, "1"], help="peer, or a train.effort")
    args = parser.parse_args()
    saved = json.loads(args.out.read_text()) if args.out.exists() else {}
    runs = saved.setdefault(args.recipe, {})
    for seed in args.seeds:
        for side in args.sides:
            if str(seed) not in runs.setdefault(side, {}):
                runs[side][str(seed)] = measure(args, side, seed)
                storage.write_json(args.out, saved)
    print(f"| {args.recipe} | val | test | by seed | seconds |\n|---|---|---|---|---|")
    for side, seeds in runs.items():
        val, test, seconds = (
            [run[k] for run in seeds.values()] for k in ("val", "test", "seconds")
        )
        each = ", ".join(f"{score:.3f}" for score in test)
        means = f"{statistics.fmean(val):.3f} | {statistics.fmean(test):.3f}"
        print(f"| {side} | {means} | {each} | {statistics.fmean(seconds):.1f} |")


if __name__ == "__main__":
    main()
