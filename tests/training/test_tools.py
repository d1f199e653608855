"""Mixing, weight averaging, progressive resizing, clipping and accumulation, in whole runs."""

import functools

import jax
import numpy as np
import pytest
from support import (
    NO_AUGMENTATION,
    SEGMENTER,
    assert_same_run,
    interrupt,
    last_state,
    make_trainer,
    read_epochs,
    read_json,
    refusal,
    run_tiny,
    tiny_arguments,
    tiny_config,
)

from plantjax.core import hardware
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.training import experiment
from plantjax.training.feed import gather
from plantjax.training.resizing import SizeSchedule
from plantjax.training.step import model_inputs

EVERY_TOOL = NO_AUGMENTATION | {
    "augment.horizontal_flip": 0.5,
    "augment.mixup": 0.4,
    "augment.cutmix": 1,
    "augment.erasing": 0.5,
    "data.test_views": "centre",
    "model.name": "leafnet",
    "model.width": 4,
    "model.depth": 2,
    "model.hidden": 8,
    "optim.name": "muon",
    "optim.clip_norm": 0.5,
    "train.accumulation_steps": 3,
    "train.ema_decay": 0.2,
    "train.image_sizes": 16,
}


def test_a_run_with_every_tool_resumes_exactly(leaves, tmp_path):
    run_tiny(leaves, tmp_path / "alone", EVERY_TOOL)
    for steps in (5, 8):  # Each within an update: at the small size, and then at the full one.
        interrupt(leaves, tmp_path / "resumed", steps, EVERY_TOOL)
    run_tiny(leaves, tmp_path / "resumed", EVERY_TOOL)
    assert_same_run(tmp_path / "resumed", tmp_path / "alone", 0)
    assert "before they are mixed" in (tmp_path / "alone/report.html").read_text()
    assert last_state(tmp_path / "alone")["optimizer.gradient_step"] == 21 // 3


def test_the_average_is_what_is_validated_kept_and_scored(leaves, finished, tmp_path, capsys):
    result = run_tiny(leaves, tmp_path, {"train.ema_decay": 0.9})
    assert "too short to reach train.ema_decay=0.9" in capsys.readouterr().out
    state, plain = last_state(tmp_path), last_state(finished)
    for name in plain:  # Training itself is as it was.
        np.testing.assert_allclose(state[name], plain[name], atol=1e-5, err_msg=name)
    kept = checkpoints.read_weights(checkpoints.best(tmp_path / "checkpoints", 3))
    for name, array in kept.items():
        np.testing.assert_array_equal(array, state[f"average.{name}"])
    assert np.abs(kept["head.kernel"] - state["weights.params.head.kernel"]).max() > 1e-5
    best = read_epochs(tmp_path)[result["best_epoch"] - 1]
    assert result["val"] == pytest.approx(best["val"], abs=1e-5)


def test_an_average_starts_from_a_solved_head(leaves, finished, tmp_path):
    solved = {"model.pooling": "moments", "train.solve_head": True, "train.epochs": 1}
    run_tiny(leaves, tmp_path, solved | {"model.pretrained": finished, "train.ema_decay": 0.9})
    (epoch,) = read_epochs(tmp_path)
    assert read_json(tmp_path / "result.json")["val"] == pytest.approx(epoch["val"], abs=1e-4)


def test_mixing_weighs_the_loss_of_each_label_by_its_share_on_any_devices(leaves):
    for platform, count in ((hardware.CPU, 1), (hardware.GPU, 4)):
        settings = {"augment.mixup": 1, "train.devices": count, "train.precision": "float32"}
        trainer = make_trainer(leaves, settings, platform)
        state, batch = trainer.compile(None), trainer.train_feed.load(0)
        if count == 1:
            steps, key = trainer.steps, jax.random.fold_in(jax.random.key(0), 3)
            inputs, labels = batch["inputs"], np.asarray(batch["targets"])
            mixed, shares = steps.augmenter.mix(
                jax.random.fold_in(key, 0), inputs, np.roll(inputs, 1, axis=0)
            )
            logits, _ = jax.jit(steps.network.train)(state.weights, mixed, key)
            soft = np.eye(4)[labels] * (1 - shares[:, None])
            soft += np.eye(4)[np.roll(labels, 1)] * shares[:, None]
            expected = -float((soft * jax.nn.log_softmax(logits)).sum(axis=1).mean())
        state, loss = trainer.train(state, batch, 0)
        assert float(loss) == pytest.approx(expected, rel=1e-4)
        assert float(state.sums["loss"] / state.sums["images"]) == pytest.approx(expected, rel=1e-4)


def test_each_size_gets_an_equal_part_of_the_gradient_steps():
    schedule = SizeSchedule((16, 24, 32), range(2, 9))
    assert list(map(schedule, range(10))) == [16] * 4 + [24] * 2 + [32] * 4
    assert schedule.example_steps(5) == {24: 5, 32: 6}
    assert SizeSchedule((16, 24, 32), range(1)).example_steps(0) == {32: 0}


@pytest.mark.parametrize(
    "settings", [{"data.fit": "crop"}, {"data.fit": "crop_or_pad"}, {"augment.rotation": 30}]
)
def test_a_smaller_size_shows_the_same_view(leaves, settings):
    trainer = make_trainer(leaves, NO_AUGMENTATION | settings | {"train.image_sizes": 16})
    feed, plan = trainer.train_feed, trainer.plan
    raw = {name: rows[:8] for name, rows in feed._streamed.items()}
    small, full = (
        jax.jit(plan.augmenter.resized(size).__call__)(
            jax.random.key(0), np.arange(8), raw["images"], raw["extents"]
        )[0]
        for size in (16, 32)
    )
    assert [feed.load(step)["inputs"].shape[1] for step in (9, 10)] == [16, 32]
    assert (small.shape[1], full.shape[1]) == (16, 32)
    assert np.abs(small - jax.image.resize(full, small.shape, "linear")).mean() < 0.03


def test_masks_are_resized_with_their_photos_in_the_step(rosettes):
    settings = SEGMENTER | {"train.image_sizes": 16, "data.placement": "resident"}
    trainer = make_trainer(rosettes, settings)
    feed, plan = trainer.train_feed, trainer.plan
    batch = gather(feed.resident, feed.load(0))
    small, full = (
        jax.jit(functools.partial(model_inputs, plan.augmenter.resized(size), plan.target))(
            batch, 0, 0
        )["targets"]
        for size in (16, 48)
    )
    assert np.mean(small == full[:, 1::3, 1::3]) > 0.999  # Those pixels have the same centres.
    assert "x16x16x3xf32" in trainer.trace_train().lower().as_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.image_sizes": 48}, "full size is data.image_size=32"),
        ({"train.image_sizes": 8, "model.name": "leafnet"}, "does not suit the model"),
        ({"train.image_sizes": 16, "model.pooling": "flatten"}, "takes only one size"),
        ({"train.accumulation_steps": 8}, "more than an epoch's 7 batches"),
        ({"augment.mixup": 1, "train.batch_size": 1}, "train.batch_size of 2 or more"),
        (SEGMENTER | {"augment.cutmix": 1}, "not for task=segment"),
    ],
)
def test_what_cannot_work_is_refused(leaves, rosettes, tmp_path, capsys, settings, message):
    data = rosettes if "task" in settings else leaves
    assert message in refusal(capsys, tiny_arguments(data, tmp_path, settings))


def test_decays_that_a_run_cannot_reach_are_one_setting(leaves, tmp_path):
    def effective(decay):
        config = tiny_config(leaves, {"train.ema_decay": decay})
        return experiment.check(config, RunFolder(tmp_path / "run")).values

    # The last of the 21 steps has a decay of at most 20 / 29, which is 0.6897.
    assert effective(0.68) != effective(0.69) == effective(0.999)


@pytest.mark.parametrize(("hidden", "is_unused"), [((), True), ((8,), False)])
def test_muon_dense_counts_only_with_a_hidden_layer(leaves, tmp_path, hidden, is_unused):
    config = tiny_config(leaves, {"optim.name": "muon", "model.hidden": hidden})
    unused = experiment.check(config, RunFolder(tmp_path / "run")).unused
    assert ("optim.muon_dense" in unused) == is_unused
