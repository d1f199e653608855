"""The accuracy of BN-AlexNet's first epochs on PlantVillage, beside PyTorch's, over seeds.

    python benchmarks/main_job.py --data DIR --out FOLDER --peer-python TORCH_ENV/bin/python

DIR holds {train,val,test}/<class>. Each run is saved in FOLDER as it finishes, and is not repeated;
`--sides ours --again` repeats one side. Both sides are scored on the same photos.
"""

import argparse
import csv
import itertools
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

import launching
import peer_call
import process
from cases import SIDES
from jobs import HERE
from plantjax.config import files, values
from plantjax.core import storage

CONFIG = HERE.parent / "configs/plantvillage_alexnet.py"
SPLITS = ("val", "test")
Run = dict[str, Any]
Row = dict[str, float]


def run_ours(overrides: dict[str, Any], log: Path) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        workdir = Path(scratch, "run")
        command = launching.command("--config", CONFIG, "--workdir", workdir, overrides=overrides)
        process.measure(command, {}, log, math.inf)
        return read_ours(workdir)


def read_ours(workdir: Path) -> Run:
    """A run's scores, and the leaked photos that its `val` and `test` leave out."""
    result = json.loads((workdir / "result.json").read_text())
    with (workdir / "split.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["leak"]]
    return {
        "result": result,
        "epochs": list(map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())),
        "left_out": [row["file"] for row in rows if f"{row['split']}_as_given" in result],
    }


def run_peer(job: str, overrides: dict[str, Any], log: Path, python: str, **settings: Any) -> Run:
    config = values.resolve(files.load_config(str(CONFIG)), overrides)
    classes = len(list(Path(config.data.path, "train").iterdir()))
    result = peer_call.call(python, "peer.py", job, config, log, classes=classes, **settings)
    return result | {"precision": config.train.precision}


def _row(losses: list[float], val: list[float], best: int, test: float, as_given: float) -> Row:
    return (
        {f"training loss, epoch {epoch}": loss for epoch, loss in enumerate(losses, 1)}
        | {f"validation %, epoch {epoch}": 100 * score for epoch, score in enumerate(val, 1)}
        | {
            "validation %, mean of the epochs": 100 * statistics.fmean(val),
            "validation %, best epoch": 100 * val[best],
            "test %, best epoch": 100 * test,
            "test % as given, best epoch": 100 * as_given,
        }
    )


def score_ours(run: Run) -> Row:
    result = run["result"]
    return _row(
        [epoch["train"]["loss"] for epoch in run["epochs"]],
        [epoch["val"]["accuracy"] for epoch in run["epochs"]],
        result["best_epoch"] - 1,
        result["test"]["accuracy"],
        result.get("test_as_given", result["test"])["accuracy"],
    )


def score_peer(run: Run, left_out: Collection[str]) -> Row:
    """Without the photos `left_out`, and with the best epoch chosen as plantjax chooses it."""

    def merit(epoch: Run, split: str, left_out: Collection[str]) -> tuple[float, float]:
        """Accuracy, and then minus the loss to break a tie."""
        answers = zip(
            run["files"][split], epoch[split]["labels"], epoch[split]["losses"], strict=True
        )
        kept = [
            (label == PurePosixPath(file).parent.name, -loss)
            for file, label, loss in answers
            if file not in left_out
        ]
        return tuple(map(statistics.fmean, zip(*kept, strict=True)))

    epochs = run["epochs"]
    val = [merit(epoch, "val", left_out) for epoch in epochs]
    best = val.index(max(val))
    return _row(
        [epoch["train_loss"] for epoch in epochs],
        [accuracy for accuracy, _ in val],
        best,
        merit(epochs[best], "test", left_out)[0],
        merit(epochs[best], "test", ())[0],
    )


def summary(ours: list[Run], peer: list[Run]) -> str:
    """Each side's mean, standard deviation and runs. Raises ValueError unless they compare."""
    if len({len(run["epochs"]) for run in ours + peer}) > 1:
        raise ValueError("The saved runs differ in their epochs.")
    left_out = set(ours[0]["left_out"]) if ours else set()
    if any(set(run["left_out"]) != left_out for run in ours):
        raise ValueError("plantjax's saved runs leave out different photos.")
    for mine, theirs, split in itertools.product(ours, peer, SPLITS):
        scored, kept = mine["result"]["images"][split], len(set(theirs["files"][split]) - left_out)
        if scored != kept:
            raise ValueError(f"plantjax scored {scored} {split} photos, and the peer {kept}.")
    precisions = ", ".join(sorted({run["precision"] for run in peer}))
    own = ", ".join(sorted({run["result"]["devices"]["precision"] for run in ours}))
    sides = {
        f"plantjax, {own}": list(map(score_ours, ours)),
        f"PyTorch, {precisions}": [score_peer(run, left_out) for run in peer],
    }
    sides = {side: rows for side, rows in sides.items() if rows}
    lines = [f"| | {' | '.join(sides)} |", "|---" * (len(sides) + 1) + "|"]
    for name in next(iter(sides.values()))[0]:
        digits = 1 if "%" in name else 3
        cells = (_spread([row[name] for row in rows], digits) for rows in sides.values())
        lines.append(f"| {name} | {' | '.join(cells)} |")
    note = f"Mean ± standard deviation (each seed). Leaked photos left out: {len(left_out)}."
    return "\n".join([*lines, "", note])


def _spread(scores: list[float], digits: int) -> str:
    mean, *each = (f"{score:.{digits}f}" for score in (statistics.fmean(scores), *scores))
    if len(scores) == 1:
        return mean
    return f"{mean} ± {statistics.stdev(scores):.{digits}f} ({', '.join(each)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs' scores")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torchvision")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=SIDES, help="those to run")
    parser.add_argument("--again", action="store_true", help="replace those sides' saved runs")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for seed in args.seeds:
        overrides = {"data.path": str(args.data), "train.epochs": args.epochs, "seed": seed}
        overrides["train.precision"] = args.precision
        for side in args.sides:
            saved = args.out / f"{side}-{seed}.json"
            if saved.exists() and not args.again:
                continue
            print(f"{side}, seed {seed}", flush=True)
            log = saved.with_suffix(".log")
            storage.write_json(
                saved,
                run_ours(overrides, log)
                if side == "ours"
                else run_peer("answers", overrides, log, args.peer_python),
            )
    paths = ([args.out / f"{side}-{seed}.json" for seed in args.seeds] for side in SIDES)
    ours, peer = ([json.loads(p.read_text()) for p in own if p.exists()] for own in paths)
    if not ours + peer:
        parser.error(f"{args.out} holds no run of these seeds.")
    try:
        print(summary(ours, peer))
    except ValueError as error:
        parser.error(f"{error} Repeat a side with --again, or give another --out.")


if __name__ == "__main__":
    main()
