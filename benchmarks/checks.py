"""What must hold on the device before its timings mean anything."""

import json
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from PIL import Image

import plantjax
from bench import Bench, build
from plantjax.config import values
from plantjax.runs import checkpoints
from plantjax.training import feed
from subsets import split_data
from worker import Settings


def precisions_agree(settings: Settings) -> dict[str, Any]:
    """One step from the same weights: the loss, and the direction of the gradient."""
    losses, gradients = [], []
    mixed = settings["config"]["train"]["precision"]
    for precision, products in ((mixed, None), ("float32", "highest")):
        with jax.default_matmul_precision(products):
            bench = Bench(build(settings, {"train.precision": precision}), augmented=True)
            if scale := bench.state.loss_scale:  # At its first value, the step may be skipped.
                lower = scale.replace(scale=scale.scale / 64)
                bench.state = bench.state._replace(loss_scale=lower)
            losses.append(float(bench.call()))
        # After one step, the momentum is the gradient.
        gradients.append(
            np.concatenate([np.ravel(m) for m in jax.tree.leaves(bench.state.optimizer)])
        )
    half, full = (gradient.astype(np.float64) for gradient in gradients)
    cosine = float(half @ full / np.linalg.norm(half) / np.linalg.norm(full))
    passed = abs(losses[0] / losses[1] - 1) < 0.01 and cosine > 0.9
    return {"passed": passed, "losses": losses, "gradient_cosine": cosine}


def learns_and_resumes(settings: Settings) -> dict[str, Any]:
    """The case's model at 64 px, left alone, and stopped at its first checkpoint."""
    config = plantjax.load_config("demo")
    config.data.path, config.data.placement = settings["config"]["data"]["path"], "resident"
    config.train.precision = settings["config"]["train"]["precision"]
    config.train.deterministic, config.train.devices = True, 1
    config.model.name = settings["config"]["model"]["name"]
    config.train.epochs, config.optim.learning_rate = 3, 0.01
    save = checkpoints.Writer.save

    def save_and_stop(*arguments: Any) -> None:
        save(*arguments)
        raise KeyboardInterrupt

    with tempfile.TemporaryDirectory() as folder:
        plantjax.train(config, Path(folder, "alone"))
        try:
            with mock.patch.object(checkpoints.Writer, "save", save_and_stop):
                plantjax.train(config, Path(folder, "resumed"))
        except KeyboardInterrupt:
            plantjax.train(config, Path(folder, "resumed"))
        alone, resumed = (
            [json.loads(line)["train"]["loss"] for line in lines.read_text().splitlines()]
            for lines in (Path(folder, run, "metrics.jsonl") for run in ("alone", "resumed"))
        )
    return {
        "passed": alone[-1] < alone[0] and resumed == alone,
        "losses": alone,
        "resumed": resumed,
    }


def last_row_is_right(settings: Settings) -> dict[str, Any]:
    """The last resident photo, gathered on the device, against Pillow's decoding of its file."""
    resident = build(settings).train_feed.resident
    config = values.resolve(settings["config"])
    data = split_data(config)
    photos = data.photos_of(data.array_samples("train"))
    batch = jax.jit(feed.gather)(resident, {"rows": np.int32([len(photos) - 1])})
    height, width = np.asarray(batch["extents"][0]).tolist()
    with Image.open(photos[-1].path) as photo:
        same = np.array_equal(np.asarray(batch["images"])[0, :height, :width], photo.convert("RGB"))
    return {"passed": same, "rows": len(photos), "elements": resident["images"].size}
