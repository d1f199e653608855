"""Small data sets and runs that tests share."""

import csv
import functools
import json
import re
import subprocess
import sys
import zlib
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image, ImageDraw

from plantjax import cli
from plantjax.augment import AUGMENTATIONS
from plantjax.config import build, files, values
from plantjax.core import hardware
from plantjax.data import loading
from plantjax.data.dataset import Dataset
from plantjax.data.index import Index, Sample
from plantjax.data.splits import splitting
from plantjax.data.targets.label import LabelTarget
from plantjax.data.targets.mask import MaskTarget
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.tasks import metrics
from plantjax.training import initial_weights, plan, trainer
from plantjax.training.input_arrays import InputArrays

REPOSITORY = Path(__file__).parents[1]
FORMAT_1 = REPOSITORY / "tests" / "format_1"
SHARED = REPOSITORY.parent / "shared" / "data"
needs_real_photos = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the real photos are not beside the checkout"
)

TINY = {
    "data.image_size": 32,
    "data.val_fraction": 0.15,
    "data.test_fraction": 0.15,
    "data.test_views": "ten_crop",
    "augment.saturation": 0.4,
    "augment.lighting": 0.1,
    "train.epochs": 3,
    "train.batch_size": 8,
    "train.devices": 1,
    "optim.learning_rate": 0.005,
    "optim.weight_decay": 0.001,
    "optim.decay_epochs": 2,
}
# Other devices sum in another order. With some seeds, 0 among them, that rounding tips a ReLU
# or a max-pool the other way, and the two runs part.
STABLE_SEED = {"seed": 1}
NO_AUGMENTATION = {f"augment.{name}": 0 for name in AUGMENTATIONS}
SEGMENTER = {
    "task": "segment",
    "data.image_size": 48,
    "data.test_views": "centre",
    "model.name": "unet",
    "model.width": 8,
    "model.depth": 2,
    "train.epochs": 15,
    "optim.name": "adam",
    "optim.learning_rate": 0.02,
    "optim.schedule": "cosine",
}


def code_in_docs(page):
    """Its first block of Python."""
    return re.search(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S)[1]


def run_cli(*arguments):
    assert cli.main(list(map(str, arguments))) == 0


def tiny_arguments(data, workdir, overrides=None):
    settings = TINY | {"data.path": data} | (overrides or {})
    folder = ["--workdir", str(workdir)] if workdir else []
    return ["--config", "demo", *folder, *(f"--config.{k}={v}" for k, v in settings.items())]


def run_tiny(data, workdir, overrides=None):
    assert cli.main(tiny_arguments(data, workdir, overrides)) == 0
    return read_json(Path(workdir, "result.json"))


def interrupt(leaves, workdir, after_steps, overrides=None):
    """Leaves a run that saved after every step, and was stopped after that many."""
    train = trainer.Trainer.train

    def failing(self, *arguments):
        if next(steps) == after_steps:
            raise KeyboardInterrupt
        return train(self, *arguments)

    steps = iter(range(after_steps + 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer.Trainer, "train", failing)
        patch.setattr(checkpoints.Writer, "is_due", lambda *_: True)
        assert cli.main(tiny_arguments(leaves, workdir, overrides)) == 130


def tiny_config(data, overrides=None):
    settings = TINY | {"data.path": str(data)} | (overrides or {})
    return values.resolve(files.load_config("demo"), settings)


def split_data(config):
    return splitting.make_split(loading.load(build.request(config)), build.split_options(config))


def targets_by_split(data):
    return {name: [s.target for s in data.samples_in(name)] for name in data.split_names}


def dataset_of(labels):
    """A data set without photos, from each split's labels."""
    samples = [Sample("", name, split=split) for split, names in labels.items() for name in names]
    return Dataset(Index(Path(), samples), {}, LabelTarget())


def batch_metrics(task, outputs, targets):
    """As the validation step computes them."""
    return metrics.compute(task, metrics.batch_sums(task, outputs, targets, np.ones(len(targets))))


def augmented_masks(augmenter, key, positions, masks, extents):
    """Masks [N, H, W], moved as their photos are by the same key."""

    def moved(masks):
        _, windows = augmenter(key, positions, masks[..., None].repeat(3, axis=3), extents)
        transform = functools.partial(
            MaskTarget().transform, size=augmenter.preprocessing.image_size
        )
        return jax.vmap(transform)(masks, windows)

    return np.asarray(jax.jit(moved)(masks))


def read_data(path, overrides=None):
    """The data as a run with default settings would split it."""
    config = values.resolve({}, {"data.path": str(path)} | (overrides or {}))
    return split_data(config)


def make_trainer(data, overrides=None, platform=hardware.CPU, segmenter=None):
    config = tiny_config(data, overrides)
    photos = split_data(config)
    start = initial_weights.read(config.model)
    start = start.with_segmenter(RunFolder(segmenter)) if segmenter else start
    planned = plan.make(config, photos, platform, start)
    return trainer.Trainer(planned, InputArrays(planned, photos).for_steps())


def launch(arguments, **options):
    command = [sys.executable, str(REPOSITORY / "launch.py"), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, **pipes | options)


def output_of(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def refusal(capsys, arguments):
    """The message with which a command ends as a user's mistake."""
    capsys.readouterr()
    assert cli.main(list(map(str, arguments))) == 2
    return capsys.readouterr().err


def write_photos(root, names, size=(24, 24)):
    """A different picture for each name."""
    for name in names:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(path)
    return root


def write_series(paths, camera=0):
    """Frames of a leaf that grows and turns over one patch of soil, with a sensor's noise."""
    rng = np.random.default_rng(camera)
    soil = Image.fromarray(rng.integers(40, 120, (20, 20, 3), np.uint8)).resize((80, 80))
    for time, path in zip(np.linspace(0, 1, len(paths)), paths, strict=True):
        frame, tip = soil.copy(), (12 + 26 * time) * np.exp(1j * (camera + 2 * time))
        ImageDraw.Draw(frame).line([40, 40, 40 + tip.real, 40 + tip.imag], "lime", 9)
        path.parent.mkdir(parents=True, exist_ok=True)
        noisy = np.asarray(frame) + rng.normal(0, 3, (80, 80, 3))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path)


def read_json(path):
    return json.loads(path.read_text())


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_epochs(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def last_state(workdir):
    (latest,) = (workdir / "checkpoints").glob("latest-*")
    with ocp.PyTreeCheckpointer() as checkpointer:
        return checkpointer.restore(latest)


def assert_same_run(workdir, reference, tolerance):
    """Losses, metrics, weights and optimizer state; a tolerance of 0 asks for the same bits."""
    close = {"rel": tolerance, "abs": tolerance}
    for ours, theirs in zip(read_epochs(workdir), read_epochs(reference), strict=True):
        assert ours["step"] == theirs["step"]
        for part in ("train", "val"):
            assert ours[part] == pytest.approx(theirs[part], **close)
    for part in ("val", "test"):
        expected = read_json(reference / "result.json")[part]
        assert read_json(workdir / "result.json")[part] == pytest.approx(expected, **close)
    ours, theirs = last_state(workdir), last_state(reference)
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], tolerance, tolerance, err_msg=name)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
