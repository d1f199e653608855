import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from plantjax import UserError
from plantjax.models import MODELS, layers
from plantjax.models.network import Network


def network(name, size=64, outputs=38, dtype=jnp.float32):
    return Network(name, outputs=outputs, image_size=size, dtype=dtype)


@pytest.mark.parametrize(
    ("name", "outputs", "count"),
    [
        ("alexnet", 38, 57_161_830),
        ("resnet34", 38, 21_304_166),
        ("resnet34", 3, 21_286_211),
        ("resnet18", 1000, 11_689_512),  # As torchvision's.
        ("resnet50", 1000, 25_557_032),
    ],
)
def test_parameter_counts_are_the_published_ones(name, outputs, count):
    assert network(name, 224, outputs).parameter_count() == count


@pytest.mark.parametrize(("name", "giga_macs"), [("resnet34", 3.66), ("resnet50", 4.09)])
def test_arithmetic_is_torchvisions(name, giga_macs):
    flops = network(name, 224, 1000).training_flops()
    assert flops / 6e9 == pytest.approx(giga_macs, abs=0.005)


def test_alexnet_stages_have_the_published_sides():
    def sides():
        model = MODELS["alexnet"](outputs=38, image_size=224, dtype=jnp.float32, rngs=nnx.Rngs(0))
        x = jnp.zeros((1, 224, 224, 3))
        return [x := stage(x) for stage in model.stages]

    shapes = [x.shape[2:] for x in jax.eval_shape(sides)]
    assert shapes == [(27, 64), (13, 192), (13, 384), (13, 256), (6, 256)]


def test_alexnet_names_its_smallest_size():
    assert network("alexnet", 63).parameter_count()
    with pytest.raises(UserError, match="use 63 or more"):
        network("alexnet", 62)


@pytest.mark.parametrize("name", MODELS)
def test_bfloat16_keeps_weights_statistics_and_outputs_in_float32(name):
    net = network(name, dtype=jnp.bfloat16)
    images = jax.ShapeDtypeStruct((2, 64, 64, 3), jnp.float32)
    traced = jax.jit(net.train).trace(net.shapes, images, jax.random.key(0))
    assert traced.out_info[0].shape == (2, 38)
    assert {leaf.dtype for leaf in jax.tree.leaves(traced.out_info)} == {np.dtype("float32")}
    lines = traced.lower().as_text().splitlines()
    convolutions = [line for line in lines if "stablehlo.convolution" in line]
    assert convolutions
    assert all(line.endswith("xbf16>") for line in convolutions)
    assert [line for line in lines if "dot_general" in line][-1].endswith("2x38xf32>")


def test_convolutions_start_from_he_fan_out():
    kernel = layers.ConvNorm(64, 256, 3, 1, jnp.float32, nnx.Rngs(0)).conv.kernel[...]
    assert kernel.std() == pytest.approx(np.sqrt(2 / (9 * 256)), rel=0.01)


def test_only_training_drops_out_and_moves_statistics():
    net = network("small_cnn", 16)
    weights = jax.jit(net.init)(jax.random.key(0))
    x = jax.random.normal(jax.random.key(1), (4, 16, 16, 3))
    train, infer = jax.jit(net.train), jax.jit(net.infer)
    (first, moved), (again, _), (other, _) = (
        train(weights, x, jax.random.key(seed)) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert np.abs(moved.statistics["stages.0.norm.mean"]).min() > 0
    # In inference an image's output does not depend on the rest of its batch.
    np.testing.assert_allclose(infer(moved, x)[0], infer(moved, x.at[1:].set(9))[0], atol=1e-6)
