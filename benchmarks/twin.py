"""Trains a run's PyTorch twin: the same published recipe and overrides, on the same split.

    python benchmarks/twin.py RUN --out FOLDER --peer-python TORCH_ENV/bin/python

Where a recipe falls short of its published figure, the twin shows whether plantjax is the cause.
It saves after each epoch, and the same command resumes. A mask's background must be black.
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import peer_call
from plantjax.config import values
from plantjax.core import storage
from plantjax.data.index import Sample
from plantjax.runs.folder import RunFolder


def lay_split(samples: Iterable[Sample], task: str, root: Path, folder: Path) -> None:
    """Links the photos into a folder for each split, as the peer reads them. Leaks are left out."""
    for number, sample in enumerate(samples):
        if sample.leak or sample.split not in ("train", "val", "test"):
            continue
        split = folder / sample.split
        if task == "classify":
            photo = split / sample.target / f"{number}{Path(sample.file).suffix}"
        else:
            photo = split / "images" / f"{number}.png"
            (split / "masks").mkdir(parents=True, exist_ok=True)
            _mask(sample, task, root).save(split / "masks" / photo.name)
        photo.parent.mkdir(parents=True, exist_ok=True)
        photo.unlink(missing_ok=True)
        photo.symlink_to(root / sample.file)


def _mask(sample: Sample, task: str, root: Path) -> Image.Image:
    if task == "count":  # The peer takes a mask's largest value as its count.
        return Image.new("L", (1, 1), int(sample.target))
    with Image.open(root / sample.target) as image:
        return Image.fromarray(np.asarray(image.convert("RGB")).any(axis=2).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=RunFolder, help="a run of a published recipe")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the twin")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torchvision")
    args = parser.parse_args()
    manifest, out = args.run.read_manifest(), args.out.absolute()
    if (
        manifest.config.optim.schedule not in ("constant", "step")
        or manifest.config.model.segmenter
    ):
        parser.error("The twin takes no segmenter's mask, and no schedule but constant or step.")
    root = Path(manifest.data["root"])
    lay_split(args.run.read_split(), manifest.config.task, root, out / "data")
    stored = {"data.path": str(out / "data"), "train.precision": manifest.devices["precision"]}
    result = peer_call.call(
        args.peer_python,
        "peer_twin.py",
        "train",
        values.replaced(manifest.config, stored),
        out / "log.txt",
        classes=len(manifest.build_task().classes),
        checkpoint=str(out / "latest.pt"),
    )
    storage.write_json(out / "result.json", result)
    print(f"Best epoch {result['best_epoch']} | val {result['val']} | test {result['test']}")


if __name__ == "__main__":
    main()
