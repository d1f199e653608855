"""Every shipped config trains to a result: briefly, on small generated images."""

import math

import pytest
import safetensors.numpy
import timm_reference
from support import read_json, run_cli

from plantjax.config import files, values

BRIEF = {"data.image_size": 32, "train.epochs": 1, "train.batch_size": 8, "train.devices": 1}
NARROW = {"model.width": 4}
SMALLER = {
    "apple_scab_resnet34": {"data.test_per_class": 2, "model.depth": 2},
    "beans_cnn": {"data.image_size": 64},
    "classify": {"data.image_size": 0, "train.batch_size": 0, "train.epochs": 0},
    "count": {"model.depth": 2},
    "cvppp_counter": NARROW | {"segmenter.model.width": 4},
    "cvppp_unet": NARROW | {"model.depth": 1},
    "plantvillage_alexnet": {"data.image_size": 63, "data.test_views": "centre"},
    "plantvillage_fast": NARROW | {"model.depth": 2},
    "plantvillage_resnet34": {"model.depth": 2, "optim.learning_rate": 0.01},
}
# cvppp_counter and demo_count train these first, and then use them.
TRAINED_AS_SEGMENTERS = {"cvppp_segnet", "demo_segment"}


@pytest.mark.parametrize("name", sorted(files.shipped().keys() - TRAINED_AS_SEGMENTERS))
def test_it_trains(name, leaves, rosettes, tmp_path):
    config = values.resolve(files.load_config(name))
    keys = BRIEF | {"data.path": leaves if config.task == "classify" else rosettes}
    if config.model.segmenter:
        keys |= {f"segmenter.{key}": value for key, value in BRIEF.items()}
    if config.model.pretrained:  # Random weights, in timm's format.
        keys["model.pretrained"] = tmp_path / "weights.safetensors"
        tensors, _ = timm_reference.read(config.model.name.removeprefix("unet_"))
        safetensors.numpy.save_file(tensors, keys["model.pretrained"])
    overrides = (f"--config.{key}={value}" for key, value in (keys | SMALLER.get(name, {})).items())
    run_cli("--config", name, "--workdir", tmp_path / "run", *overrides)

    runs = [tmp_path / "run", *[tmp_path / "run/segmenter"] * bool(config.model.segmenter)]
    for run in runs:
        scores = read_json(run / "result.json")["test"]
        assert scores
        assert all(map(math.isfinite, scores.values()))


def test_those_left_out_above_are_trained_by_a_counter():
    configs = (values.resolve(files.load_config(name)) for name in files.shipped())
    assert {config.model.segmenter for config in configs} >= TRAINED_AS_SEGMENTERS
