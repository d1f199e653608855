"""Float16 with loss scaling, which a T4 or V100 gets. The CPU stands in for them."""

import dataclasses

import jax
import numpy as np
import pytest
from support import assert_same_run, interrupt, make_trainer, read_epochs, run_tiny, tiny_arguments

from plantjax import cli
from plantjax.core import hardware
from plantjax.training.trainer import Trainer

HALF = dataclasses.replace(hardware.for_cpu(hardware.cpu_flags()), precision="float16")


def first_step(leaves, platform, scale=None):
    """The state before and after it."""
    trainer = make_trainer(leaves, platform=platform)
    state = trainer.compile(None)
    if scale:
        scale = trainer.plan.devices.replicate(np.float32(scale))
        state = state._replace(loss_scale=state.loss_scale.replace(scale=scale))
    before = jax.tree.map(np.array, state)
    return before, jax.device_get(trainer.train(state, trainer.train_feed.load(0), 0)[0])


def test_the_gradient_is_float32s_and_needs_the_scale(leaves):
    def gradient(*arguments):  # After one step, that is the momentum.
        _, after = first_step(leaves, *arguments)
        return np.concatenate(list(map(np.ravel, jax.tree.leaves(after.optimizer))))

    exact = gradient(hardware.CPU)
    scaled, underflowed = (
        np.linalg.norm(gradient(HALF, scale) - exact) / np.linalg.norm(exact)
        for scale in (2**10, 2**-20)
    )
    assert scaled < 0.05
    assert underflowed > 0.5


def test_a_step_that_overflows_only_halves_the_scale(leaves):
    before, after = first_step(leaves, HALF, 2**40)
    assert (after.step, after.loss_scale.scale) == (1, 2**39)
    np.testing.assert_equal(
        *(jax.tree.leaves((state.weights, state.optimizer)) for state in (before, after))
    )


def test_it_learns_as_float32_does_and_resumes_exactly(leaves, finished, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hardware, "start", lambda: HALF)
        assert run_tiny(leaves, tmp_path / "alone")["devices"]["precision"] == "float16"
        interrupt(leaves, tmp_path / "resumed", after_steps=10)
    run_tiny(leaves, tmp_path / "resumed")
    assert_same_run(tmp_path / "resumed", tmp_path / "alone", 0)
    half, full = (read_epochs(run)[-1]["train"]["loss"] for run in (tmp_path / "alone", finished))
    assert half == pytest.approx(full, rel=0.1)


def test_a_run_whose_scale_collapses_stops(leaves, tmp_path, monkeypatch, capsys):
    train = Trainer.train

    def overflowing(trainer, *arguments):
        """Leaves the scale as a step with NaN gradients would, and sooner."""
        state, loss = train(trainer, *arguments)
        with jax.transfer_guard("allow"):
            scale = state.loss_scale.replace(scale=state.loss_scale.scale / 8)
        return state._replace(loss_scale=scale), loss

    monkeypatch.setattr(Trainer, "train", overflowing)
    assert cli.main(tiny_arguments(leaves, tmp_path, {"train.precision": "float16"})) != 0
    assert "train.precision=float32" in capsys.readouterr().err
    assert (tmp_path / "diverged.json").exists()
