"""Times plantjax against PyTorch on the same photos, model, batch and augmentation.

    python benchmarks/run.py --data PLANTVILLAGE_DIR --out results.json [--mode gpu]

docs/performance.md gives the method. Run nothing else on the machine meanwhile.
"""

import argparse
import fnmatch
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import process
import summary
from cases import MODES
from jobs import Jobs
from plantjax import UserError
from plantjax.core import storage


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="PlantVillage photos, 256 px")
    parser.add_argument("--out", type=Path, required=True, help="jobs already in it are skipped")
    parser.add_argument("--mode", choices=MODES, default="cpu")
    parser.add_argument("--only", nargs="+", default=["*"], help="jobs, as in 'alexnet-32/*'")
    parser.add_argument("--minutes", type=float, help="stop by then; 9.5 on a GPU")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torchvision")
    args = parser.parse_args()

    mode = MODES[args.mode]()
    precisions = f"{mode.overrides['train.precision']} against {mode.peer_precision}"
    title = f"{args.mode}, {precisions}"
    saved = json.loads(args.out.read_text()) if args.out.exists() else {"mode": title, "jobs": {}}
    if saved.get("mode") != title:
        parser.error(f"{args.out} does not hold results of mode {title}; give another --out")
    saved["cores"], results = len(os.sched_getaffinity(0)), saved["jobs"]
    deadline = started + 60 * (args.minutes or mode.minutes)
    with tempfile.TemporaryDirectory() as scratch:
        jobs = Jobs(mode, args.data, Path(scratch), args.peer_python, deadline, results).in_order()
        chosen = [name for name in jobs if any(fnmatch.fnmatch(name, only) for only in args.only)]
        if not chosen:
            parser.error(f"--only matches none of: {', '.join(jobs)}")
        for name in chosen:
            if name in results and "error" not in results[name]:
                continue
            print(f"{time.monotonic() - started:5.0f} s  {name}", flush=True)
            try:
                results[name] = jobs[name]()
            except process.Failed as error:
                results[name] = {"error": str(error)}
            except UserError as error:
                parser.error(str(error))
            except TimeoutError:
                print("Out of time. The same command again runs the jobs that are left.")
                break
            storage.write_json(args.out, saved)
        print(summary.text(mode, results), flush=True)
    return 1 if summary.failures(results) else 0


if __name__ == "__main__":
    sys.exit(main())
