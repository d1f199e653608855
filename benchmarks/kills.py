"""Kills the demo at random moments, and checks that each rerun ends as an undisturbed run does.

    python benchmarks/kills.py [--kills 20] [--seed 0]

A third of the kills wait for a cache entry to be half built, and a third for a checkpoint.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import launching
from plantjax.data import generated
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.training import initial_weights

# By kind of moment: what shows that it has come, and how long it may then last, in seconds.
MOMENTS = {
    "building the cache": ("cache/decoded/*.partial", 0.1),
    "writing a checkpoint": ("run/checkpoints/*tmp*", 0.02),
}


def start(root: Path, name: str) -> subprocess.Popen:
    arguments = "--config", "demo", "--workdir", root / name / "run"
    command = launching.command(*arguments, overrides={"data.path": root / "leaves"})
    caches = {"PLANTJAX_CACHE": root / name / "cache", "JAX_COMPILATION_CACHE_DIR": root / "jax"}
    return subprocess.Popen(command, env=os.environ | caches, stdout=subprocess.DEVNULL)


def outcome(root: Path, name: str) -> tuple[object, ...]:
    if start(root, name).wait():
        return ()
    run = RunFolder(root / name / "run")
    best = checkpoints.best(run.checkpoints, run.read_result()["best_epoch"])
    weights = map(checkpoints.read_weights, (best, checkpoints.latest(run.checkpoints)))
    return (*map(initial_weights.digest, weights), run.predictions.read_bytes())


def kill(root: Path, name: str, moment: str, seconds: float, rng: random.Random) -> str:
    """Says what was under way."""
    process, started = start(root, name), time.monotonic()
    pattern, lasts = MOMENTS.get(moment, ("", seconds))
    seen, wanted = set(), rng.randint(1, 3) if pattern else 0
    while len(seen) < wanted and process.poll() is None:
        seen.update((root / name).glob(pattern))
        time.sleep(0.002)
    time.sleep(rng.uniform(0, lasts))
    process.kill()
    if process.wait() == 0:
        return "too late"
    caught = [kind for kind, (own, _) in MOMENTS.items() if any((root / name).glob(own))]
    saved = checkpoints.latest(root / name / "run/checkpoints")
    return f"{time.monotonic() - started:4.1f} s, {saved and saved.name}, {''.join(caught)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        root = Path(scratch)
        generated.write("leaves", root / "leaves", 200)
        expected, started = outcome(root, "undisturbed"), time.monotonic()
        assert expected
        assert outcome(root, "timed") == expected
        seconds = time.monotonic() - started

        def trial(i: int) -> bool:
            rng, moment = random.Random(f"{args.seed} {i}"), [*MOMENTS, "any"][i % 3]
            when = kill(root, str(i), moment, seconds, rng)
            is_same = outcome(root, str(i)) == expected
            print(f"{'same' if is_same else 'DIFFERENT'}: {when}", flush=True)
            return is_same

        return int(not all(list(pool.map(trial, range(args.kills)))))


if __name__ == "__main__":
    sys.exit(main())
