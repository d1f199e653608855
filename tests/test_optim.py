import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import make_trainer

from plantjax import optim
from plantjax.config import files, values


@pytest.mark.parametrize(
    ("name", "rate"), [("plantvillage_alexnet", 0.01), ("plantvillage_resnet34", 0.1)]
)
@pytest.mark.parametrize(("epoch", "share"), [(1, 1), (30, 1), (31, 0.1), (61, 0.01), (120, 0.001)])
def test_recipes_drop_the_rate_every_30_epochs(leaves, name, rate, epoch, share):
    recipe = values.resolve(files.load_config(name)).optim
    trainer = make_trainer(leaves, {f"optim.{key}": value for key, value in vars(recipe).items()})
    steps = trainer.train_feed.order.steps
    for step in ((epoch - 1) * steps, epoch * steps - 1):
        actual = trainer.knobs.learning_rate * trainer.steps.schedule(jnp.int32(step))
        assert float(actual) == pytest.approx(rate * share, rel=1e-5)


def test_warm_up_is_linear_and_zero_turns_decay_off():
    schedule = optim.StepDecay(2, warmup_epochs=2, decay_epochs=0, decay_factor=0.1)
    assert [float(schedule(step)) for step in (0, 1, 2, 3, 999)] == [0.25, 0.5, 0.75, 1, 1]


def test_nesterov_follows_torchs_rule_and_decays_only_kernels():
    params = {"kernel": jnp.ones((1, 1)), "bias": jnp.ones(1)}
    expected, velocity = dict.fromkeys(params, 1.0), dict.fromkeys(params, 0.0)
    state = optim.sgd(0.1, 0.01, momentum=0.9, nesterov=True).init(params)
    for rate, gradient in [(0.1, 2.0), (0.1, -1.0), (0.01, 0.5)]:
        gradients = {name: jnp.full_like(param, gradient) for name, param in params.items()}
        sgd = optim.sgd(rate, 0.01, momentum=0.9, nesterov=True)
        updates, state = sgd.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        for name in params:
            decayed = gradient + (0.01 * expected[name] if name == "kernel" else 0)
            velocity[name] = 0.9 * velocity[name] + decayed
            expected[name] -= rate * (decayed + 0.9 * velocity[name])
            np.testing.assert_allclose(params[name], expected[name], rtol=1e-6)
