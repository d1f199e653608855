"""Bulk prediction against a batched timm loop, and its memory over 50,000 photos.

    python benchmarks/bulk.py --data DIR --peer-python TIMM_ENV/bin/python

DIR holds class folders of JPEG photos. Both sides run a ResNet-18 on the centre 224 px. plantjax
predicts in float32, and the peer gets bfloat16 where the CPU has it.
"""

import argparse
import itertools
import math
import statistics
import sys
import tempfile
from pathlib import Path

import launching
import machine
import process
from jobs import HERE, PEER_MALLOC
from plantjax.data.images import files

TIMED, REPEATS, STREAMED = 1500, 3, (5000, 50_000)
WARMING = 700  # Enough photos for the programs of a bulk job.
PEERS = ("16 0 eager", "20 0 compiled")


def linked(photos: list[Path], count: int, folder: Path) -> Path:
    """`count` links to `photos`, in two classes."""
    for i, photo in enumerate(itertools.islice(itertools.cycle(photos), count)):
        (folder / str(i % 2)).mkdir(parents=True, exist_ok=True)
        (folder / str(i % 2) / f"{i}.jpg").symlink_to(photo.absolute())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with timm")
    parser.add_argument(
        "--peers", nargs="+", default=PEERS, help="each peer's batch size, workers and mode"
    )
    args = parser.parse_args()
    _, peer_precision = machine.cpu_precisions()
    photos = list(files.photos_under(args.data))
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        sets = {n: linked(photos, n, scratch / str(n)) for n in (1, 40, WARMING, TIMED, *STREAMED)}

        def measure(*command: object, **env: str) -> dict[str, float]:
            env |= {"PLANTJAX_CACHE": str(scratch / "cache")}
            env |= {"TORCHINDUCTOR_CACHE_DIR": str(scratch / "peer-cache")}
            return process.measure(command, env, scratch / "log", math.inf)

        def predict(side: str, count: int) -> dict[str, float]:
            if side in args.peers:
                peer = args.peer_python, HERE / "peer_predict.py", sets[count], scratch / "peer.csv"
                return measure(*peer, *side.split(), peer_precision, GLIBC_TUNABLES=PEER_MALLOC)
            out = scratch / "ours.csv"
            return measure(*launching.command("predict", scratch / side, sets[count], "--out", out))

        for model, size in (("resnet18", 224), ("small_cnn", 64)):  # Weights do not change speed.
            keys = {"data.path": sets[40], "data.image_size": size, "model.name": model}
            arguments = "--config", "demo", "--workdir", scratch / model
            measure(*launching.command(*arguments, overrides=keys | {"train.epochs": 1}))

        sides = ["resnet18", *args.peers]
        for side, count in itertools.product([*sides, "small_cnn"], (1, WARMING)):
            predict(side, count)  # Fills the compilation caches.
        runs = [
            {side: [predict(side, n)["wall_seconds"] for n in (1, TIMED)] for side in sides}
            for _ in range(REPEATS)
        ]
        print(f"| | one photo, s | {TIMED:,} photos, s | images/s beyond the first |")
        for side in sides:
            one, many = (statistics.median(run[side][i] for run in runs) for i in (0, 1))
            rates = sorted((TIMED - 1) / (run[side][1] - run[side][0]) for run in runs)
            print(f"| {side} | {one:.1f} | {many:.1f} | {', '.join(f'{r:.0f}' for r in rates)} |")
        for count in STREAMED:
            found = predict("small_cnn", count)
            print(f"{count:,}: {found['wall_seconds']:.1f} s, {found['peak_bytes'] / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
