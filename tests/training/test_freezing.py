import dataclasses
import shutil

import numpy as np
import pytest
from support import (
    NO_AUGMENTATION,
    assert_same_run,
    interrupt,
    last_state,
    make_trainer,
    read_json,
    run_tiny,
)

from plantjax import UserError
from plantjax.core import hardware
from plantjax.models.network import Network
from plantjax.runs import checkpoints
from plantjax.training import plan

HEAD_ONLY = NO_AUGMENTATION | {"model.freeze": "backbone"}


def best_weights(run):
    return checkpoints.read_weights(
        checkpoints.best(run / "checkpoints", read_json(run / "result.json")["best_epoch"])
    )


def test_frozen_stages_keep_their_weights_and_statistics(leaves, finished, tmp_path):
    run_tiny(leaves, tmp_path, {"model.pretrained": finished, "model.freeze": 2})
    before, after = best_weights(finished), best_weights(tmp_path)
    same = {name for name in before if np.array_equal(before[name], after[name])}
    assert same == {name for name in before if name.startswith(("stages.0.", "stages.1."))}
    assert len(same) == 10
    assert not [name for name in last_state(tmp_path) if "optimizer" in name and "stages.1" in name]


def test_frozen_stages_cost_no_backward_pass(leaves, finished):
    def convolutions(freeze):
        settings = {"model.pretrained": finished, "model.freeze": freeze}
        traced = make_trainer(leaves, settings, hardware.GPU).trace_train()
        return traced.lower().as_text().count("stablehlo.convolution")

    # Four forward. A trained stage adds two, but the first of them needs no gradient of its input.
    assert [convolutions(freeze) for freeze in ("none", 2, "backbone")] == [11, 7, 4]


@pytest.mark.parametrize("head", [{}, {"model.pooling": "flatten", "model.hidden": "7,5"}])
def test_features_computed_once_train_the_same_head(leaves, finished, tmp_path, monkeypatch, head):
    settings = HEAD_ONLY | head | {"model.pretrained": finished}
    trainer = make_trainer(leaves, settings)
    assert "convolution" not in trainer.trace_train().lower().as_text()
    assert trainer.train_feed.load(0)["inputs"].shape == (8, 2 * 2 * 64 if head else 64)
    run_tiny(
        leaves, tmp_path / "once", settings | {"train.devices": 4, "data.placement": "resident"}
    )
    make = plan.make
    monkeypatch.setattr(
        plan, "make", lambda *given: dataclasses.replace(make(*given), trains_on_features=False)
    )
    run_tiny(leaves, tmp_path / "always", settings)
    assert_same_run(tmp_path / "once", tmp_path / "always", 1e-5)


def test_augmented_photos_go_through_a_frozen_backbone_every_time(leaves, finished):
    settings = HEAD_ONLY | {"model.pretrained": finished, "augment.vertical_flip": 0.5}
    assert not make_trainer(leaves, settings).plan.trains_on_features


def test_cached_features_follow_weights_and_preprocessing(leaves, finished, tmp_path):
    def features(run, changes=()):
        trainer = make_trainer(leaves, HEAD_ONLY | {"model.pretrained": run} | dict(changes))
        return np.asarray(trainer.train_feed.load(0)["inputs"])

    run_tiny(leaves, tmp_path, {"optim.learning_rate": 0.02})
    first = features(finished)
    np.testing.assert_array_equal(features(finished, {"optim.learning_rate": 1}), first)
    assert not np.allclose(features(tmp_path), first)
    assert not np.allclose(features(finished, {"data.fit": "squash"}), first)


def test_a_resume_needs_neither_the_pretrained_weights_nor_the_cache(
    leaves, finished, tmp_path, empty_cache
):
    parent = shutil.copytree(finished, tmp_path / "parent")
    settings = HEAD_ONLY | {"model.pretrained": parent}
    run_tiny(leaves, tmp_path / "alone", settings)
    interrupt(leaves, tmp_path / "resumed", 10, settings)
    shutil.rmtree(parent)
    shutil.rmtree(empty_cache)
    run_tiny(leaves, tmp_path / "resumed", settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "alone", 0)


def test_a_resnets_stem_is_its_first_stage():
    network = Network("resnet18", outputs=2, image_size=32, dtype="float32", freeze="2")
    names = network.shapes.by_name()
    assert network.frozen == {name for name in names if name.startswith(("stem.", "stages.0."))}
    with pytest.raises(UserError, match="beans_cnn has 2 stages"):
        Network("beans_cnn", outputs=2, image_size=64, dtype="float32", freeze="3")
