"""Trains a run's PyTorch twin: the same published recipe and overrides, on the same split.

    python benchmarks/twin.py RUN --out FOLDER --peer-python TORCH_ENV/bin/python

Where a recipe falls short of its published figure, the twin shows whether plantjax is the cause.
It saves after each epoch, and the same command resumes. A mask's background must be black.
"""

import argparse
import hashlib
import itertools
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import peer_call
from plantjax.config import files, values
from plantjax.config.schema import Config
from plantjax.core import storage
from plantjax.core.errors import UserError
from plantjax.data.index import Sample
from plantjax.runs.folder import RunFolder

# The recipes that the peer has, by their model.
RECIPES = {
    "alexnet": "plantvillage_alexnet",
    "resnet34": "plantvillage_resnet34",
    "beans_cnn": "beans_cnn",
    "unet": "cvppp_unet",
    "segnet": "cvppp_segnet",
}
# Keys that the peer follows at any value, or that decide only the split or the speed.
_FREE_KEYS = re.compile(
    r"""seed
    | data\.(path|table|folders|classes|\w+_column|groups|find_copies|skip_unreadable|split_seed)
    | data\.((val|test)_(fraction|per_class)|image_size|augment_on|placement)
    | model\.width
    | train\.(epochs|batch_size|precision|keep_best|devices|checkpoint_seconds|deterministic)
    | train\.tensorboard | optim\.(learning_rate|decay_\w+)""",
    re.VERBOSE,
)
_SPLITS = "train", "val", "test"


def unfollowed(config: Config) -> dict[str, object]:
    """The settings in which a run departs from its published recipe, and the peer cannot."""
    if config.model.name not in RECIPES:
        return {"model.name": config.model.name}
    recipe = values.flat(values.resolve(files.load_config(RECIPES[config.model.name])))
    return {
        name: value
        for name, value in values.flat(config).items()
        if value != recipe[name] and not _FREE_KEYS.fullmatch(name)
    }


def claim(out: Path, run: RunFolder) -> bool:
    """Marks `out` as the twin of this config and split. Returns False if it is another's."""
    mark = out / "twin_of.txt"
    ours = hashlib.sha256(repr((run.read_manifest().config, run.read_split())).encode()).hexdigest()
    if not mark.exists():
        out.mkdir(parents=True, exist_ok=True)
        mark.write_text(ours)
    return mark.read_text() == ours


def lay_split(samples: Sequence[Sample], task: str, root: Path, folder: Path) -> None:
    """Links the photos into a folder for each split, as the peer reads them. Leaks are left out."""
    # torchvision numbers the classes by their folders, so each split needs all of them.
    targets = {sample.target for sample in samples if sample.split in _SPLITS}
    names = targets if task == "classify" else {"images", "masks"}
    for split, name in itertools.product(_SPLITS, names):
        (folder / split / name).mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples):
        if sample.leak or sample.split not in _SPLITS:
            continue
        if task == "classify":
            photo = folder / sample.split / sample.target / f"{number}{Path(sample.file).suffix}"
        else:
            photo = folder / sample.split / "images" / f"{number}.png"
            _mask(root / sample.target).save(folder / sample.split / "masks" / photo.name)
        photo.unlink(missing_ok=True)
        photo.symlink_to(root / sample.file)


def _mask(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return Image.fromarray(np.asarray(image.convert("RGB")).any(axis=2).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=RunFolder, help=f"a run of {', '.join(RECIPES.values())}")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the twin")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torchvision")
    args = parser.parse_args()
    try:
        manifest, out = args.run.read_manifest(), args.out.absolute()
    except UserError as error:
        parser.error(str(error))
    if manifest.config.task == "segment" and len(manifest.classes) > 2:
        parser.error("The twin cannot follow masks with several classes.")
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
