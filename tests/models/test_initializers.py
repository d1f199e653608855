"""NumPy's initial weights against Flax's."""

import jax
import numpy as np
import pytest
from flax import nnx

from plantjax.models.initializers import variance_scaling


@pytest.mark.parametrize("shape", [(3, 3, 40, 160), (400, 100)])
@pytest.mark.parametrize(
    "arguments", [(2, "fan_out", "normal"), (1 / 3, "fan_in", "uniform"), (1, "fan_avg", "uniform")]
)
def test_the_distribution_is_flaxs(arguments, shape):
    ours, flaxs = (
        np.asarray(make(*arguments)(jax.random.key(0), shape))
        for make in (variance_scaling, nnx.initializers.variance_scaling)
    )
    assert (ours.shape, ours.dtype) == (flaxs.shape, flaxs.dtype)
    levels = np.linspace(0.02, 0.98, 9)
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(flaxs, levels), atol=0.05 * flaxs.std()
    )


def test_the_key_decides_the_weights_also_under_vmap():
    def draw(key):
        return variance_scaling(1, "fan_in", "normal")(key, (4, 4))

    keys = jax.random.split(jax.random.key(0))
    np.testing.assert_array_equal(draw(keys[0]), draw(keys[0]))
    assert not np.allclose(*map(draw, keys))
    assert not np.allclose(*jax.vmap(draw)(keys))
