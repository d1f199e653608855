"""Times every command as a whole process, on data sets of several sizes.

    python benchmarks/commands.py --data DIR --scratch NEW_DIR [--sizes 100 1000 10000]

The sets are random crops of DIR's labelled photos, as 640 x 480 JPEG files. Each size starts with
empty caches. The page needs Chromium. Commands that --scratch has timed are not repeated.
"""

import argparse
import json
import math
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import launching
import process
from plantjax.core import storage
from plantjax.data import sources
from plantjax.data.request import Request
from plantjax.data.targets.label import LabelTarget


def write_crops(data: Path, count: int, folder: Path) -> None:
    """With every tenth also linked from a folder of its own."""
    index = sources.read(Request(str(data), LabelTarget()))

    def write(i: int) -> None:
        rng = np.random.default_rng(i)
        sample = index.samples[rng.integers(len(index.samples))]
        with Image.open(index.root / sample.file) as photo:
            kept = np.array(photo.size) * rng.uniform(0.4, 0.8)
            start = (photo.size - kept) * rng.random(2)
            crop = photo.convert("RGB").resize((640, 480), box=(*start, *start + kept))
        path = folder / "photos" / sample.target / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        crop.save(path, quality=90)
        if i % 10 == 0:
            (folder / "tenth" / path.name).symlink_to(path)

    (folder / "tenth").mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))


def commands(at: Path) -> dict[str, list[object]]:
    data = ["--config", "classify", f"--config.data.path={at / 'photos'}"]
    sweep = ["--config.train.epochs=1", "--sweep", "train.class_weighting=0,1", "--seeds", 2]
    return {
        "audit": ["audit", *data, "--out", at / "audit"],
        "train": [*data, "--workdir", at / "run"],
        "evaluate": ["evaluate", at / "run"],
        "predict": ["predict", at / "run", at / "photos", "--out", at / "predictions.csv"],
        "explain": ["explain", at / "run", at / "tenth", "--out", at / "maps"],
        "sweep": [*data, *sweep, "--workdir", at / "sweep"],
        "compare": ["compare", at / "sweep", "--out", at / "comparison"],
        "export": ["export", at / "run", "--out", at / "float.onnx"],
        "export --int8": ["export", at / "run", "--int8", "--out", at / "int8.onnx"],
    }


def page_seconds(at: Path, env: dict[str, str]) -> dict[str, float]:
    """From dropping the photos on the open page until their cards show."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = launching.command("app", at / "run", "--port", port)
    quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    server = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL)
    try:
        with socket.socket() as probe:
            while probe.connect_ex(("127.0.0.1", port)) and server.poll() is None:
                time.sleep(0.1)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=quiet
            )
            page = browser.new_page()
            page.set_default_timeout(600_000)
            page.goto(f"http://127.0.0.1:{port}")
            page.wait_for_selector("input[type=file]", state="attached")
            photos, started = [p.resolve() for p in (at / "tenth").iterdir()], time.monotonic()
            page.locator("input[type=file]").set_input_files(photos)
            page.wait_for_selector(".card")
            return {"wall_seconds": time.monotonic() - started}
    finally:
        server.terminate()
        server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000])
    args = parser.parse_args()
    record = args.scratch / "results.json"
    results = json.loads(record.read_text()) if record.exists() else {}
    for size in map(str, args.sizes):
        at = (args.scratch / size).absolute()
        if not at.exists():
            write_crops(args.data, int(size), at)
        env = {"PLANTJAX_CACHE": str(at / "cache")}
        for name, arguments in (commands(at) | {"the page": []}).items():
            if size not in results.setdefault(name, {}):
                results[name][size] = (
                    process.measure(
                        launching.command(*arguments), env, at / f"{name}.log", math.inf
                    )
                    if arguments
                    else page_seconds(at, env)
                )
                storage.write_json(record, results)
    for name, by_size in results.items():
        cells = [f"{by_size[str(size)]['wall_seconds']:.1f}" for size in args.sizes]
        peak = by_size[str(args.sizes[-1])].get("peak_bytes")
        print(f"| {name} | {' | '.join(cells)} | {f'{peak / 1e9:.1f}' if peak else ''} |")


if __name__ == "__main__":
    main()
