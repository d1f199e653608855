import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import make_trainer

from plantjax.config import files, schema, values
from plantjax.tasks.classify import Classify
from plantjax.training import optim
from plantjax.training.history import History, Stopwatch


@pytest.mark.parametrize(
    ("name", "rate"), [("plantvillage_alexnet", 0.01), ("plantvillage_resnet34", 0.1)]
)
@pytest.mark.parametrize(("epoch", "share"), [(1, 1), (30, 1), (31, 0.1), (61, 0.01), (120, 0.001)])
def test_recipes_drop_the_rate_every_30_epochs(leaves, name, rate, epoch, share):
    recipe = values.resolve(files.load_config(name)).optim
    trainer = make_trainer(leaves, {f"optim.{key}": value for key, value in vars(recipe).items()})
    steps = trainer.train_feed.order.steps
    for step in ((epoch - 1) * steps, epoch * steps - 1):
        actual = trainer.hyperparameters.learning_rate * trainer.steps.schedule(jnp.int32(step))
        assert float(actual) == pytest.approx(rate * share, rel=1e-5)


def test_warm_up_is_linear_and_zero_turns_decay_off():
    schedule = optim.Schedule(
        "step", 2, epochs=9, warmup_epochs=2, decay_epochs=0, decay_factor=0.1
    )
    assert [float(schedule(step)) for step in (0, 1, 2, 3, 999)] == [0.25, 0.5, 0.75, 1, 1]


def test_nesterov_follows_torchs_rule_and_decays_only_kernels():
    params = {"kernel": jnp.ones((1, 1)), "bias": jnp.ones(1)}
    expected, velocity = dict.fromkeys(params, 1.0), dict.fromkeys(params, 0.0)
    state = optim.optimizer(0.1, 0.01, schema.Optim(name="sgd")).init(params)
    for rate, gradient in [(0.1, 2.0), (0.1, -1.0), (0.01, 0.5)]:
        gradients = {name: jnp.full_like(param, gradient) for name, param in params.items()}
        sgd = optim.optimizer(rate, 0.01, schema.Optim(name="sgd"))
        updates, state = sgd.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        for name in params:
            decayed = gradient + (0.01 * expected[name] if name == "kernel" else 0)
            velocity[name] = 0.9 * velocity[name] + decayed
            expected[name] -= rate * (decayed + 0.9 * velocity[name])
            np.testing.assert_allclose(params[name], expected[name], rtol=1e-6)


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_adam_follows_torchs_rule(name):
    params = {"kernel": jnp.ones((1, 1))}
    adam = optim.optimizer(0.1, 0.5, schema.Optim(name=name))
    state, expected, first, second = adam.init(params), 1.0, 0.0, 0.0
    for step, gradient in enumerate([2.0, -1.0, 0.5], 1):
        updates, state = adam.update({"kernel": jnp.full((1, 1), gradient)}, state, params)
        params = optax.apply_updates(params, updates)
        if name == "adam":
            gradient += 0.5 * expected
        else:
            expected *= 1 - 0.1 * 0.5
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        expected -= 0.1 * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.999**step))
        np.testing.assert_allclose(params["kernel"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "warmup_epochs", "shares"),
    [
        ("constant", 0, {0: 1, 99: 1}),
        ("cosine", 0, {0: 1, 50: 0.5, 100: 0}),
        ("cosine", 2, {9: 0.5, 20: 1, 60: 0.5}),
        ("one_cycle", 0, {0: 0.04, 15: 0.52, 30: 1, 65: 0.5, 100: 0}),
        ("one_cycle", 1, {10: 1, 55: 0.5}),
        ("plateau", 1, {4: 0.5, 99: 1}),
    ],
)
def test_schedules_over_a_hundred_steps(name, warmup_epochs, shares):
    schedule = optim.Schedule(name, 10, 10, warmup_epochs, decay_epochs=3, decay_factor=0.1)
    assert {step: float(schedule(step)) for step in shares} == pytest.approx(shares, abs=1e-6)


@pytest.mark.parametrize("name", schema.SCHEDULES)
def test_a_run_of_one_step_still_learns(name):
    assert 0 < optim.Schedule(name, 1, 1, 0, 30, 0.1)(0) <= 1


def test_a_better_epoch_restarts_the_wait_for_a_drop():
    merits = [1, 0, 2, 2, 1, 0, 0, 0]
    drops = [optim.plateau_drops(merits[:n], patience=2) for n in range(9)]
    assert drops == [0, 0, 0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(("metric", "best"), [("", 2), ("macro_f1", 3), ("loss", 4)])
def test_the_selecting_metric_is_a_choice(metric, best):
    scores = [(0.9, 0.1, 3), (0.9, 0.1, 2), (0.5, 0.8, 4), (0.5, 0.1, 1)]
    epochs = [{"val": dict(zip(Classify.metrics, row, strict=True))} for row in scores]
    config = values.resolve({"train": {"select_by": metric}})
    assert History(config, Classify("ab"), 4, Stopwatch(), epochs).best_epochs(1) == [best]


def sgd_steps(gradients, accumulation_steps=1, **settings):
    """The updates of plain SGD at rate 1, for each gradient [2] of two scalar weights."""
    sgd = optim.optimizer(1.0, 0.0, schema.Optim(momentum=0, **settings), accumulation_steps)
    params = {"a": jnp.zeros(()), "b": jnp.zeros(())}
    state, steps = sgd.init(params), []
    for a, b in jnp.array(gradients, jnp.float32):
        updates, state = sgd.update({"a": a, "b": b}, state, params)
        steps.append([-float(updates["a"]), -float(updates["b"])])
    return np.array(steps)


def test_clipping_scales_a_long_gradient_as_a_whole():
    steps = sgd_steps([[6, 8], [0.3, 0.4]], clip_norm=1)
    np.testing.assert_allclose(steps, [[0.6, 0.8], [0.3, 0.4]], rtol=1e-6)


def test_accumulation_clips_and_applies_the_mean_gradient():
    steps = sgd_steps([[12, 0], [0, 16], [1, 1], [-1, 0]], accumulation_steps=2, clip_norm=5)
    np.testing.assert_allclose(steps, [[0, 0], [3, 4], [0, 0], [0, 0.5]], atol=1e-6)


@pytest.mark.parametrize("takes_dense", [True, False])
def test_muon_takes_hidden_dense_layers_but_never_the_output_layer(takes_dense):
    gradient = np.random.default_rng(0).normal(size=(40, 8)) * np.geomspace(1, 30, 8)
    gradients = dict.fromkeys(["head.hidden.0.kernel", "head.kernel"], jnp.float32(gradient))
    muon = optim.optimizer(1.0, 0.0, schema.Optim(name="muon", muon_dense=takes_dense))
    steps, _ = muon.update(gradients, muon.init(gradients), gradients)
    np.testing.assert_allclose(steps["head.kernel"], -np.sign(gradient), atol=1e-3)
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    expected = 0.2 * 40**0.5 * left @ right if takes_dense else np.sign(gradient)
    error = np.linalg.norm(steps["head.hidden.0.kernel"] + expected) / np.linalg.norm(expected)
    assert error < (0.3 if takes_dense else 1e-3)  # Five Newton-Schulz steps are this rough.


def test_the_average_warms_up_and_then_decays_once_for_each_update():
    averaging = optim.Averaging(0.81, steps_per_update=2, first_step=10)
    moved = [float(averaging(0.0, 1.0, jnp.int32(step))) for step in (10, 11, 19, 1000)]
    assert moved == pytest.approx([1, 0.9, 0.5, 0.1])
