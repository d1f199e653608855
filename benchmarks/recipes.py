"""From photos to a scored model: a shipped recipe against its peer, whole processes, from cold.

    python benchmarks/recipes.py segment --data MASKS_DIR --peer-python TORCH_ENV/bin/python

`segment` takes DIR/{train,val,test}/{images,masks}; `count` a labels.csv of file, count and split.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

import process
from jobs import HERE, PEER_MALLOC

METRICS = {"segment": "iou", "count": "mse"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=METRICS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with timm")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    metric = METRICS[args.task]
    print(f"| | seed | val {metric} | test {metric} | seconds |\n|---|---|---|---|---|")
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            ours = [sys.executable, HERE.parent / "launch.py", "--config", args.task]
            ours += [
                f"--config.data.path={args.data}",
                f"--config.seed={seed}",
                f"--workdir={scratch}/run",
            ]
            peer = [args.peer_python, HERE / "peer_recipes.py", args.task, args.data, seed]
            for side, command, env in (
                ("plantjax", ours, {"PLANTJAX_CACHE": f"{scratch}/cache"}),
                ("PyTorch", [*peer, scratch / "run/result.json"], {"GLIBC_TUNABLES": PEER_MALLOC}),
            ):
                seconds = process.measure(command, env, scratch / "log", math.inf)["wall_seconds"]
                result = json.loads((scratch / "run/result.json").read_text())
                val, test = (result[split][metric] for split in ("val", "test"))
                print(f"| {side} | {seed} | {val:.3f} | {test:.3f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
