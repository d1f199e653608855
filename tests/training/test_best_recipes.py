import dataclasses
import types

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import (
    assert_same_run,
    interrupt,
    read_epochs,
    read_json,
    refusal,
    run_cli,
    run_tiny,
    tiny_arguments,
)

import plantjax
from plantjax.config import files, schema, values
from plantjax.core import hardware
from plantjax.data.generated.leaves import MARKS, draw_leaf
from plantjax.models import layers
from plantjax.tasks import discriminant
from plantjax.tasks.discriminant import Examples
from plantjax.training import auto_size, optim

SOLVED = {
    "data.fit": "squash",
    "data.test_views": "flips",
    "augment.crop": 0,
    "model.pooling": "moments",
    "model.keep_statistics": True,
    "train.solve_head": True,
    "optim.name": "muon",
    "optim.learning_rate": 0.0003,
    "optim.schedule": "one_cycle",
}


def chosen(photos, size, platform=hardware.CPU, small=0, **overrides):
    config = values.resolve(files.load_config("classify"), overrides)
    own = [types.SimpleNamespace(size=size)] * photos + [
        types.SimpleNamespace(size=(64, 64))
    ] * small
    data = types.SimpleNamespace(array_samples=lambda _: own, photos_of=lambda samples: samples)
    return tuple(auto_size.choose(config, data, platform).values())


def test_sizes_follow_from_the_data_the_device_and_the_effort():
    assert chosen(3734, (256, 256)) == (128, 32, 1)
    assert chosen(100, (256, 256)) == (256, 16, 1)  # Never enlarged, and too few to tune on.
    assert chosen(20_000, (256, 256)) == (128, 32, 3)
    assert chosen(3734, (256, 256), **{"train.effort": 4}) == (256, 16, 1)
    assert chosen(3734, (256, 256), **{"train.effort": 16})[2] > 1
    assert chosen(3734, (256, 256), hardware.GPU) == (256, 32, 3)
    assert chosen(7000, (64, 64), hardware.GPU)[1] == 64  # An epoch keeps 100 steps.
    assert chosen(50_000, (64, 64), hardware.GPU)[1] == 128
    assert chosen(3734, (256, 256), **{"data.image_size": 96, "train.epochs": 2}) == (32,)
    for photos in (100, 20_000):
        assert chosen(photos, (3000, 4000)) == (896, 4, 1)
    assert chosen(1900, (3000, 4000), small=2000)[0] == 896
    assert chosen(5000, (500, 3000))[0] == 672


def test_moments_are_each_channels_mean_spread_and_peak():
    x = np.random.default_rng(0).random((2, 5, 7, 3), np.float32)
    found = np.asarray(layers.moments(jnp.asarray(x))).reshape(2, 3, 3)
    expected = np.stack([f(x, axis=(1, 2)) for f in (np.mean, np.std, np.max)], axis=2)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def examples(rng, count, signal):
    targets = rng.choice(
        len(signal), count, p=np.arange(1, len(signal) + 1) / sum(range(len(signal) + 1))
    )
    return Examples(
        (rng.normal(size=(count, signal.shape[1])) + signal[targets]).astype("f"), targets
    )


def test_with_plenty_of_photos_the_solved_head_is_scikit_learns():
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 0.6, (3, 6))
    train, val = examples(rng, 6000, signal), examples(rng, 3000, signal)
    kernel, bias = discriminant.solve(
        train, val, np.bincount(train.targets) / 6000, np.zeros(6, bool)
    )
    theirs = LinearDiscriminantAnalysis().fit(*train).predict(val.features)
    assert np.mean((val.features @ kernel + bias).argmax(axis=1) == theirs) > 0.97


def test_one_telling_feature_among_a_thousand_is_not_drowned():
    rng, signal = np.random.default_rng(0), np.zeros((2, 1000))
    signal[:, 2] = -2.4, 1.2
    train, val, test = (examples(rng, count, signal) for count in (100, 50, 1000))
    kernel, bias = discriminant.solve(train, val, np.array([1, 2]) / 3, np.arange(1000) % 3 == 2)
    assert np.mean((test.features @ kernel + bias).argmax(axis=1) == test.targets) > 0.93


@pytest.mark.parametrize("seed", range(5))
def test_a_class_of_one_photo_does_not_make_the_head_guess_the_commonest(seed):
    rng = np.random.default_rng(seed)
    signal = rng.normal(0, 0.3, (3, 300))

    def drawn(*counts):
        targets = np.repeat(range(3), counts)
        return Examples(
            (rng.normal(size=(len(targets), 300)) + signal[targets]).astype("f"), targets
        )

    train, val, test = drawn(56, 22, 1), drawn(7, 3, 1), drawn(200, 200, 0)
    kernel, bias = discriminant.solve(train, val, np.array([56, 22, 1]) / 79, np.zeros(300, bool))
    assert np.mean((test.features @ kernel + bias).argmax(axis=1) == test.targets) > 0.9


def test_muon_steps_are_nearly_orthogonal_and_other_weights_take_adams():
    rng = np.random.default_rng(0)
    gradients = {
        "conv": rng.normal(size=(3, 3, 8, 16)) * np.geomspace(1, 30, 16),
        "bias": rng.normal(size=4),
    }
    gradients = {name: jnp.asarray(own, jnp.float32) for name, own in gradients.items()}
    optimizer = optim.optimizer(1.0, 0.0, schema.Optim(name="muon"))
    steps, _ = optimizer.update(gradients, optimizer.init(gradients), gradients)
    spectrum = np.linalg.svd(np.reshape(steps["conv"], (72, 16)), compute_uv=False)
    assert spectrum / (0.2 * 72**0.5) == pytest.approx(1, abs=0.35)
    np.testing.assert_allclose(steps["bias"], -np.sign(gradients["bias"]), atol=1e-4)


@pytest.fixture(scope="module")
def ancestor(tmp_path_factory):
    """A briefly trained net, on other leaves than the tests'."""
    root = tmp_path_factory.mktemp("ancestor")
    for number, name in enumerate(MARKS):
        (root / "data" / name).mkdir(parents=True)
        for i in range(10):
            draw_leaf(np.random.default_rng([9, number, i]), name).save(
                root / f"data/{name}/{i}.jpg"
            )
    run_tiny(root / "data", root / "run")
    return root / "run"


def test_a_solved_head_scores_as_it_predicts_and_explains(leaves, ancestor, tmp_path, capsys):
    auto = dict.fromkeys(auto_size.KEYS, 0)
    overrides = SOLVED | auto | {"model.pretrained": ancestor}
    result = run_tiny(leaves, tmp_path, overrides)
    assert "Chose data.image_size=96 train.batch_size=32 train.epochs=1" in capsys.readouterr().out
    (epoch,) = read_epochs(tmp_path)
    assert result["val"] == pytest.approx(epoch["val"], abs=1e-3)
    assert result["test"]["accuracy"] > 0.7
    assert read_json(tmp_path / "config.json")["config"]["data"]["image_size"] == 96
    assert run_tiny(leaves, tmp_path, overrides) == result  # The same command finds it finished.
    run = plantjax.load(tmp_path)
    assert all(np.nanmax(row["map"]) == 1 for row in run.explain(run.split("test")))


def test_tuning_starts_from_the_solved_head_and_resumes_with_its_sizes(
    leaves, ancestor, tmp_path, monkeypatch
):
    overrides = SOLVED | {"model.pretrained": ancestor, "train.batch_size": 0}
    run_tiny(leaves, tmp_path / "whole", overrides)
    epochs = read_epochs(tmp_path / "whole")
    assert [(epoch["step"], epoch["learning_rate"] > 0) for epoch in epochs] == [
        (2, False),
        (4, True),
        (6, True),
    ]
    assert epochs[1]["train"]["loss"] < 1.2  # A fresh head starts at log 4.
    interrupt(leaves, tmp_path / "resumed", 1, overrides)
    monkeypatch.setattr(hardware, "CPU", dataclasses.replace(hardware.CPU, pixels_per_batch=1))
    run_tiny(leaves, tmp_path / "resumed", overrides)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole", 0)


def test_what_cannot_be_solved_is_refused(leaves, tmp_path, capsys):
    arguments = tiny_arguments(leaves, tmp_path, {"train.solve_head": True})
    assert "train.solve_head is for a classifier with model.pretrained" in refusal(
        capsys, arguments
    )


def test_the_fast_recipe_learns_and_effort_scales_its_epochs(leaves, tmp_path):
    settings = {
        "data.path": leaves,
        "data.image_size": 48,
        "train.batch_size": 8,
        "train.effort": 1.5,
        "train.devices": 1,
        "model.width": 16,
    }
    run_cli(
        "--config",
        "plantvillage_fast",
        "--workdir",
        tmp_path,
        *(f"--config.{k}={v}" for k, v in settings.items()),
    )
    epochs = read_epochs(tmp_path)
    assert len(epochs) == 15
    assert epochs[-1]["train"]["accuracy"] > 0.8
