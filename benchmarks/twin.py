"""Trains a run's PyTorch twin: the same published recipe and overrides, on the same split.

    python benchmarks/twin.py RUN --out FOLDER --peer-python TORCH_ENV/bin/python

Where a recipe falls short of its published figure, the twin shows whether plantjax is the cause.
It saves after each epoch, and the same command resumes. A mask's background must be black.
"""

import argparse
import hashlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import peer_call
from plantjax.config import schema, values
from plantjax.config.schema import Config
from plantjax.core import storage
from plantjax.data.index import Sample
from plantjax.runs.folder import RunFolder

_CLASSIFIERS = ["alexnet", "beans_cnn", "resnet18", "resnet34", "xception"]
# Keys that the peer follows at any value, or that decide only the split or the speed.
_ANY_VALUE = r"""task | seed
    | data\.(path|table|folders|classes|\w+_column|groups|find_copies|skip_unreadable|split_seed)
    | data\.((val|test)_(fraction|per_class)|image_size|augment_on|placement)
    | model\.(pretrained|width|freeze|normalisation|hidden|dropout)
    | train\.(epochs|batch_size|precision|keep_best|devices|checkpoint_seconds|deterministic)
    | train\.tensorboard | optim\.(learning_rate|momentum|nesterov|decay_\w+)"""
_IN_CLASSIFIERS = r"""| data\.view_fraction
    | augment\.(crop|\w+_flip|rotation|brightness|contrast|saturation|lighting|blur|sharpness)
    | augment\.clamp"""


def unfollowed(config: Config) -> dict[str, object]:
    """The settings that the peer lacks. A key that is not listed here must be at its default."""
    is_classifier = config.task == "classify"
    choices = {name: [key.default] for name, key in schema.keys().items()} | {
        "data.fit": ["auto", "squash", *(["crop", "crop_or_pad"] if is_classifier else [])],
        "data.test_views": ["centre", *(["ten_crop"] if is_classifier else [])],
        "model.name": [*_CLASSIFIERS, "leaf_counter", "segnet", "unet"],
        "model.pooling": ["mean", "flatten"],
        "train.select_by": ["", "accuracy"],
        "optim.name": ["sgd", "adam"],
        "optim.schedule": ["constant", "step"],
    }
    if config.task == "segment":
        choices["train.mask_loss"] = ["dice"]
    free = re.compile(_ANY_VALUE + (_IN_CLASSIFIERS if is_classifier else ""), re.VERBOSE)
    return {
        name: value
        for name, value in values.flat(config).items()
        if value not in choices.get(name, []) and not free.fullmatch(name)
    }


def claim(out: Path, run: RunFolder) -> bool:
    """Marks `out` as the twin of this config and split. Returns False if it is another's."""
    mark = out / "twin_of.txt"
    ours = hashlib.sha256(repr((run.read_manifest().config, run.read_split())).encode()).hexdigest()
    if not mark.exists():
        out.mkdir(parents=True, exist_ok=True)
        mark.write_text(ours)
    return mark.read_text() == ours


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
    if lacking := unfollowed(manifest.config):
        parser.error(f"The twin cannot follow {values.as_text(lacking)}.")
    if not claim(out, args.run):
        parser.error(f"{out} holds the twin of another run. Choose a new --out.")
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
